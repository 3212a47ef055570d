"""Accumulates ONNX nodes, and tracks the axis order in which each value is stored.

JAX networks are channels-last and ONNX convolutions are channels-first. A transpose emits nothing: it only changes the
`Layout` of a tensor. Operators that accept any layout keep their operand's, so a Transpose appears only where two
operators disagree.
"""

import ast
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import onnx
from onnx import helper, numpy_helper

from sod_jax.errors import SodError
from sod_jax.exporting.onnx.graph import Node, Shape, has_symbolic_dimension

MAX_WEIGHT_BYTES = 2_100_000_000  # A protocol buffer is limited to 2 GiB.

type Layout = tuple[int, ...]  # The logical axis that each stored axis holds.


class Tensor(NamedTuple):
    name: str
    layout: Layout


def get_storage_dtype(dtype: Any) -> np.dtype:
    """Returns `dtype`, with float32 for every floating-point type: CPU runtimes lack most kernels for the others."""
    return np.dtype(np.float32 if jnp.issubdtype(dtype, jnp.floating) else dtype)


def make_value_info(name: str, shape: Shape, dtype: Any) -> onnx.ValueInfoProto:
    dimensions = [str(side) if jax.export.is_symbolic_dim(side) else int(side) for side in shape]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(get_storage_dtype(dtype)), dimensions)


class GraphBuilder:
    """An ONNX graph under construction.

    Attributes:
        tensors: The emitted tensor of each node, or a list of them for a node with several results.
        int8: Whether large weights are quantised.
    """

    def __init__(self, batch_input: Node, *, int8: bool, prefix: str = "") -> None:
        """`batch_input` is an input of the model, whose first dimension is the symbolic batch size."""
        self.tensors: dict[Node, Any] = {}
        self.int8, self._batch_input, self._prefix = int8, batch_input, prefix
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[str, np.ndarray] = {}
        self._shared_outputs: dict[tuple[Any, ...], list[str]] = {}
        self._counter = itertools.count()

    def make_name(self, stem: str) -> str:
        return f"{self._prefix}{stem}_{next(self._counter)}"

    def make_subgraph_builder(self) -> GraphBuilder:
        return GraphBuilder(self._batch_input, int8=self.int8, prefix=self.make_name("body") + "/")

    def emit_outputs(self, op_type: str, inputs: Iterable[Any], output_count: int, **attributes: Any) -> list[str]:
        """Appends a node and returns its outputs' names. Each input is a tensor's name or a constant array."""
        input_names = [x if isinstance(x, str) else self.add_constant(x) for x in inputs]
        names = [self.make_name(op_type) for _ in range(output_count)]
        self._nodes.append(helper.make_node(op_type, input_names, names, names[0], **attributes))
        return names

    def emit(self, op_type: str, *inputs: Any, **attributes: Any) -> str:
        """`emit_outputs` for an operator with one output."""
        return self.emit_outputs(op_type, inputs, 1, **attributes)[0]

    def emit_once(self, op_type: str, name: str, output_count: int, **attributes: Any) -> list[str]:
        """`emit_outputs` for an operator with one input, whose outputs are reused if it has been emitted before."""
        if (key := (op_type, name, *attributes.items())) not in self._shared_outputs:
            self._shared_outputs[key] = self.emit_outputs(op_type, [name], output_count, **attributes)
        return self._shared_outputs[key]

    def emit_cast(self, name: str, dtype: Any) -> str:
        return self.emit("Cast", name, to=helper.np_dtype_to_tensor_dtype(get_storage_dtype(dtype)))

    def add_constant(self, value: Any) -> str:
        """Returns the name of a new initializer. Python integers become int64."""
        array, name = np.asarray(value), self.make_name("constant")
        self._constants[name] = array.astype(get_storage_dtype(array.dtype), copy=False)
        return name

    def emit_shape(self, shape: Iterable[Any]) -> str:
        """Returns an int64 vector of dimensions, which may be expressions in the batch size."""
        if not has_symbolic_dimension(shape := list(shape)):
            return self.add_constant(np.array(shape, np.int64))
        if len(shape) > 1:
            return self.emit("Concat", *(self.emit_shape([side]) for side in shape), axis=0)
        return self._emit_expression(ast.parse(str(shape[0]).replace("^", "**"), mode="eval").body)

    def _emit_expression(self, expression: ast.expr) -> str:
        """Evaluates the printed form of a symbolic dimension, as JAX has no public access to its terms."""
        match expression:
            case ast.Name():
                return self.emit("Shape", self._batch_input.params["name"], end=1)
            case ast.UnaryOp(ast.USub(), operand):
                return self.emit("Neg", self._emit_expression(operand))
            case ast.BinOp(left, operator, right):
                name = type(operator).__name__
                return self.emit("Mul" if name == "Mult" else name, *map(self._emit_expression, (left, right)))
            case ast.Call(ast.Name("floordiv"), arguments):
                dividend, divisor = map(self._emit_expression, arguments)
                return self.emit("Div", self.emit("Sub", dividend, self.emit("Mod", dividend, divisor)), divisor)
            case ast.Call(ast.Name(name), arguments):  # mod, max or min.
                return self.emit(name.title(), *map(self._emit_expression, arguments))
        return self.emit_shape([ast.literal_eval(expression)])

    def emit_reshape(self, name: str, shape: Sequence[Any]) -> str:
        if sum(map(jax.export.is_symbolic_dim, shape)) == 1 and 0 not in shape:
            shape = [-1 if jax.export.is_symbolic_dim(side) else side for side in shape]
        # Without allowzero, a size of 0 means the operand's size on that axis.
        return self.emit("Reshape", name, self.emit_shape(shape), allowzero=int(-1 not in shape))

    def get_layout(self, node: Node) -> Layout:
        return tuple(range(node.ndim)) if node.op == "constant" else self.tensors[node].layout

    def get_name(self, node: Node, layout: Iterable[int] | None = None) -> str:
        """Returns the name of the node's tensor in `layout`, by default the logical order. A scalar has any layout."""
        layout = tuple(range(node.ndim) if layout is None or not node.ndim else layout)
        if node.op == "constant":
            return self.add_constant(node.value.transpose(layout))
        name, stored_layout = self.tensors[node]
        if layout == stored_layout:
            return name
        permutation = tuple(map(stored_layout.index, layout))
        moved_axes = [axis for axis in permutation if node.shape[stored_layout[axis]] != 1]
        if moved_axes == sorted(moved_axes):
            return self.emit_reshape(name, [node.shape[axis] for axis in layout])
        return self.emit_once("Transpose", name, 1, perm=permutation)[0]

    def build_graph(self, inputs: Sequence[Node], outputs: dict[str, Node]) -> onnx.GraphProto:
        """Returns the graph from the "input" nodes to the named outputs."""
        if (byte_count := sum(array.nbytes for array in self._constants.values())) > MAX_WEIGHT_BYTES:
            raise SodError(
                f"The weights take {byte_count} bytes, and an ONNX file holds at most {MAX_WEIGHT_BYTES}. "
                'Set format (--format) to "onnx-int8" or "safetensors".'
            )
        for name, node in outputs.items():
            self._nodes.append(helper.make_node("Identity", [self.get_name(node)], [name], name))
        graph = helper.make_graph(
            self._nodes,
            self._prefix or "sod_jax",
            [make_value_info(node.params["name"], node.shape, node.dtype) for node in inputs],
            [make_value_info(name, node.shape, node.dtype) for name, node in outputs.items()],
        )
        graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in self._constants.items())
        return graph
