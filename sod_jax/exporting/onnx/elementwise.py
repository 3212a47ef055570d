"""The ONNX operators for elementwise nodes, with XLA's results where ONNX leaves them undefined or imprecise."""

import jax
import numpy as np
from scipy import special

from sod_jax.exporting.onnx.builder import GraphBuilder
from sod_jax.exporting.onnx.graph import Node, is_float

UNARY_OP_TYPES = "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor Log Neg Sign Sin Sinh Sqrt Tan Tanh"
OP_TYPES = {
    **{op_type.lower(): op_type for op_type in f"{UNARY_OP_TYPES} Add Sub Mul Div Pow Max Min".split()},
    **{"eq": "Equal", "lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"},
}
LOGICAL_OPS = {"and", "or", "xor", "not"}
ELEMENTWISE_OPS = {*OP_TYPES, *LOGICAL_OPS, "activation", "convert_element_type", "cube", "erfc", "integer_pow"}
ELEMENTWISE_OPS |= {"logistic", "rem", "round", "rsqrt", "select_n", "square"}
ERFC_DEGREE = 10


def emit_elementwise(builder: GraphBuilder, node: Node, *names: str) -> str:
    """Emits one of `ELEMENTWISE_OPS`, whose operands `names` have one common layout."""
    x = names[0]
    match node.op:
        case "activation":
            return builder.emit(node.params["op_type"], x, **{k: v for k, v in node.params.items() if k != "op_type"})
        case op if op in LOGICAL_OPS:
            return builder.emit(("" if node.dtype == np.bool_ else "Bitwise") + op.title(), *names)
        case "convert_element_type" if is_float(node.inputs[0]) and np.issubdtype(node.dtype, np.integer):
            return _emit_saturating_cast(builder, x, node.dtype)
        case "convert_element_type":
            return builder.emit_cast(x, node.dtype)
        case "cube":
            return builder.emit("Mul", builder.emit("Mul", x, x), x)
        case "div" | "rem" if not is_float(node):
            return _emit_integer_division(builder, node, *names)
        case "erfc":
            return _emit_erfc(builder, x)
        case "integer_pow":
            return builder.emit("Pow", x, np.array(node.params["y"], node.dtype))
        case "logistic":  # ONNX Runtime's Sigmoid has an absolute error of 1e-7, which a logarithm would amplify.
            exponential = builder.emit("Exp", builder.emit("Neg", x))
            return builder.emit("Reciprocal", builder.emit("Add", exponential, np.float32(1)))
        case "rem":
            return builder.emit("Mod", *names, fmod=1)
        case "round" if node.params["rounding_method"] == jax.lax.RoundingMethod.TO_NEAREST_EVEN:
            return builder.emit("Round", x)
        case "round":
            return _emit_round_away_from_zero(builder, x)
        case "rsqrt":
            return builder.emit("Reciprocal", builder.emit("Sqrt", x))
        case "select_n":
            return _emit_selection(builder, node.inputs[0].dtype, *names)
        case "square":
            return builder.emit("Mul", x, x)
    return builder.emit(OP_TYPES[node.op], *names)


def _emit_saturating_cast(builder: GraphBuilder, x: str, dtype: np.dtype) -> str:
    """Converts NaN to 0, and floats beyond the range of `dtype` to its limits."""
    limits = np.iinfo(dtype)
    x = builder.emit("Where", builder.emit("IsNaN", x), np.float32(0), x)
    upper_bound = np.float32(limits.max + 1)  # A power of 2, so it is exact, unlike `limits.max`.
    y = builder.emit("Clip", x, np.float32(limits.min), np.nextafter(upper_bound, np.float32(0)))
    y = builder.emit("Where", builder.emit("Less", x, upper_bound), builder.emit_cast(y, np.int64), limits.max)
    return builder.emit_cast(y, dtype)


def _emit_integer_division(builder: GraphBuilder, node: Node, x: str, y: str) -> str:
    """Divides toward zero. Divisors of 0 and -1, which can trap in a runtime, are replaced with 1."""
    zero, one, minus_one = (np.array(value, node.dtype) for value in (0, 1, -1))
    is_zero, is_minus_one = (builder.emit("Equal", y, value) for value in (zero, minus_one))
    quotient = builder.emit("Div", x, builder.emit("Where", builder.emit("Or", is_zero, is_minus_one), one, y))
    quotient = builder.emit("Where", is_minus_one, builder.emit("Neg", x), quotient)
    if node.op == "rem":
        return builder.emit("Sub", x, builder.emit("Mul", quotient, y))
    return builder.emit("Where", is_zero, minus_one, quotient)


def _emit_erfc(builder: GraphBuilder, x: str) -> str:
    """Computes exp(-x^2) erfcx(|x|), with a polynomial in t = 2 / (2 + |x|) for erfcx. 1 - erf(x) would cancel."""
    points = np.linspace(0.1, 1, 100)
    *coefficients, constant = np.float32(np.polyfit(2 * points - 1, special.erfcx(2 / points - 2), ERFC_DEGREE))
    t = builder.emit("Div", np.float32(2), builder.emit("Add", builder.emit("Abs", x), np.float32(2)))
    centered, y = builder.emit("Sub", builder.emit("Add", t, t), np.float32(1)), builder.add_constant(np.float32(0))
    for coefficient in coefficients:
        y = builder.emit("Mul", builder.emit("Add", y, coefficient), centered)
    gaussian = builder.emit("Exp", builder.emit("Neg", builder.emit("Mul", x, x)))
    y = builder.emit("Mul", builder.emit("Add", y, constant), gaussian)
    return builder.emit("Where", builder.emit("Less", x, np.float32(0)), builder.emit("Sub", np.float32(2), y), y)


def _emit_round_away_from_zero(builder: GraphBuilder, x: str) -> str:
    """Corrects the ties of Round. Adding 0.5 to any other value could round up."""
    nearest = builder.emit("Round", x)
    is_tie = builder.emit("Equal", builder.emit("Abs", builder.emit("Sub", x, nearest)), np.float32(0.5))
    offset = builder.emit("Mul", builder.emit("Sign", x), np.float32(0.5))
    return builder.emit("Where", is_tie, builder.emit("Add", x, offset), nearest)


def _emit_selection(builder: GraphBuilder, selector_dtype: np.dtype, selector: str, y: str, *cases: str) -> str:
    for index, case in enumerate(cases, 1):
        condition = (
            selector if selector_dtype == np.bool_ else builder.emit("Equal", selector, np.array(index, selector_dtype))
        )
        y = builder.emit("Where", condition, case, y)
    return y
