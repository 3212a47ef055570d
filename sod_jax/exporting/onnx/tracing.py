"""From a jaxpr to a graph of nodes: calls are inlined, short scans unrolled and constant subgraphs evaluated."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from sod_jax.exporting.onnx.decompositions import select_decomposition
from sod_jax.exporting.onnx.graph import Node, has_symbolic_dimension, make_constant, sort_nodes

CALL_PRIMITIVES = {"jit", "closed_call", "checkpoint", "remat2", "custom_jvp_call", "custom_vjp_call"}
IDENTITY_PRIMITIVES = {"copy", "device_put", "name", "optimization_barrier", "sharding_constraint", "stop_gradient"}


def trace_function(function: Callable[..., Any], inputs: Sequence[Node]) -> list[Node]:
    """Returns the nodes of the leaves of `function(*inputs)`, with every static operand evaluated to a constant."""
    return _fold_constants(_inline_function(function, inputs))


def _inline_function(function: Callable[..., Any], inputs: Sequence[Node]) -> list[Node]:
    # An ONNX loop's counter is int64, which JAX disables by default.
    types = [
        jax.ShapeDtypeStruct(x.shape, jax.dtypes.canonicalize_dtype(x.dtype, allow_extended_dtype=True)) for x in inputs
    ]
    return _inline_jaxpr(jax.make_jaxpr(function)(*types), inputs)


def _inline_jaxpr(jaxpr: Any, inputs: Sequence[Node]) -> list[Node]:
    nodes = dict(zip(jaxpr.invars, inputs, strict=True))
    nodes |= {
        variable: _wrap_value(x, variable.aval) for variable, x in zip(jaxpr.constvars, jaxpr.consts, strict=True)
    }

    def get_node(atom: Any) -> Node:
        return _wrap_value(atom.val, atom.aval) if isinstance(atom, core.Literal) else nodes[atom]

    for equation in jaxpr.eqns:
        nodes |= zip(equation.outvars, _inline_equation(equation, list(map(get_node, equation.invars))), strict=True)
    return list(map(get_node, jaxpr.outvars))


def _wrap_value(value: Any, aval: Any) -> Node:
    if jax.dtypes.issubdtype(aval.dtype, jax.dtypes.prng_key):  # NumPy cannot hold it.
        return Node("constant", (), aval.shape, aval.dtype, {"value": value}, is_static=True)
    return make_constant(np.asarray(value, aval.dtype))


def _inline_equation(equation: Any, inputs: list[Node]) -> list[Node]:
    name, params = equation.primitive.name, equation.params
    if name in IDENTITY_PRIMITIVES:
        return inputs
    if name in CALL_PRIMITIVES:
        return _inline_jaxpr(params.get("jaxpr") or params["call_jaxpr"], inputs)
    avals = [variable.aval for variable in equation.outvars]
    is_static = name != "dim_as_value" and all(x.is_static for x in inputs)
    is_static &= not any(has_symbolic_dimension(aval.shape) for aval in avals)
    if not is_static and (decomposition := select_decomposition(equation)):
        return _inline_function(decomposition, inputs)
    if not equation.primitive.multiple_results:
        return [Node(name, tuple(inputs), avals[0].shape, avals[0].dtype, params, equation, is_static)]
    results = Node(name, tuple(inputs), (), None, params, equation, is_static)
    return [Node("result", (results,), x.shape, x.dtype, {"index": i}, None, is_static) for i, x in enumerate(avals)]


def _fold_constants(outputs: list[Node]) -> list[Node]:
    """Evaluates all static operands in one compiled program. Broadcasts are kept, as their results are large."""

    def is_foldable(node: Node) -> bool:
        return node.is_static and node.op != "broadcast_in_dim"

    boundary, kept_nodes, stack = [], set(), list(outputs)
    while stack:
        if (node := stack.pop()) not in kept_nodes:
            kept_nodes.add(node)
            if not is_foldable(node):
                stack.extend(node.inputs)
            elif node.op != "constant" and not jax.dtypes.issubdtype(node.dtype, jax.dtypes.prng_key):
                boundary.append(node)
    static_nodes = sort_nodes(boundary)
    constants = [node for node in static_nodes if node.op == "constant"]

    def evaluate_boundary(arrays: list[jax.Array]) -> list[jax.Array]:
        values: dict[Node, Any] = dict(zip(constants, arrays, strict=True))
        for node in static_nodes:
            operands = [values[x] for x in node.inputs]
            if node.op == "result":
                values[node] = operands[0][node.params["index"]]
            elif node.op != "constant":
                values[node] = node.equation.primitive.bind(*operands, **node.params)
        return [jnp.asarray(values[node]) for node in boundary]

    arrays = jax.jit(evaluate_boundary)([node.value for node in constants])
    replacements = dict(zip(boundary, map(make_constant, arrays), strict=True))
    for node in sort_nodes(outputs):
        if node not in replacements:
            replacements[node] = dataclasses.replace(node, inputs=tuple(replacements[x] for x in node.inputs))
    return [replacements[node] for node in outputs]
