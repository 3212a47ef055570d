"""Converts a function to an ONNX model, and the bodies of its loops and branches to subgraphs."""

import functools
import importlib.metadata
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import onnx
from jax.extend import core, source_info_util
from onnx import helper

from sod_jax.errors import SodError
from sod_jax.exporting.onnx import fusion, operators
from sod_jax.exporting.onnx.attention_fusion import fuse_attention
from sod_jax.exporting.onnx.builder import GraphBuilder, Tensor
from sod_jax.exporting.onnx.canonicalization import canonicalize_node, merge_rearrangements
from sod_jax.exporting.onnx.decompositions import split_scan_operands
from sod_jax.exporting.onnx.graph import Node, Rule, rewrite_graph, sort_nodes
from sod_jax.exporting.onnx.tracing import trace_function
from sod_jax.exporting.onnx.widening import widen_node

OPSET_VERSION = 20  # The first with Gelu. Its IR version is 9.
REWRITE_RULES: tuple[Rule, ...] = (
    widen_node,
    canonicalize_node,
    functools.partial(fusion.fuse_patterns, fusion.NORMALIZATION_PATTERNS),
    functools.partial(fusion.fuse_patterns, fusion.ACTIVATION_PATTERNS),
    fusion.fuse_resampling,
    fusion.fold_affine,
    fuse_attention,
    merge_rearrangements,
    fusion.fold_affine,  # Again, for a scale that follows a reshaped bias.
)


def convert_function(
    function: Callable[..., Sequence[jax.Array]],
    inputs: Mapping[str, jax.ShapeDtypeStruct],
    output_names: Sequence[str],
    *,
    metadata: Mapping[str, str] | None = None,
    int8: bool = False,
) -> onnx.ModelProto:
    """Converts a JAX function to a model that uses only standard ONNX operators.

    Args:
        function: Takes one array for each of `inputs`, and returns one for each of `output_names`.
        inputs: The arguments' types by name. The first dimension of the first is the symbolic batch size.
        output_names: The names of the results.
        metadata: The model's `metadata_props`.
        int8: Whether to quantise large weights.

    Raises:
        SodError: If the function uses a primitive that cannot be converted.
    """
    nodes = [_make_input(name, x) for name, x in inputs.items()]
    builder = GraphBuilder(nodes[0], int8=int8)
    graph = builder.build_graph(nodes, dict(zip(output_names, _emit_function(builder, function, nodes), strict=True)))
    model = helper.make_model_gen_version(
        graph,
        opset_imports=[helper.make_opsetid("", OPSET_VERSION)],
        producer_name="sod-jax",
        producer_version=importlib.metadata.version("sod-jax"),
    )
    helper.set_model_props(model, dict(metadata or {}))
    return model


def _make_input(name: str, like: Any) -> Node:
    return Node("input", (), like.shape, like.dtype, {"name": name})


def _emit_function(builder: GraphBuilder, function: Callable[..., Any], inputs: Sequence[Node]) -> list[Node]:
    outputs = trace_function(function, inputs)
    for rule in REWRITE_RULES:
        outputs = rewrite_graph(outputs, rule)
    nodes = [node for node in sort_nodes(outputs) if node.op != "constant"]
    if unsupported := next((node for node in nodes if node.op not in EMITTERS), None):
        raise SodError(
            f"The network uses the JAX primitive '{unsupported.op}', at "
            f"{source_info_util.summarize(unsupported.equation.source_info)}, which cannot be exported to ONNX. "
            'Replace it, or set format (--format) to "stablehlo".'
        )
    for node in nodes:
        result = EMITTERS[node.op](builder, node, *node.inputs)
        builder.tensors[node] = Tensor(result, tuple(range(node.ndim))) if isinstance(result, str) else result
    return outputs


def _capture_nodes(builder: GraphBuilder, nodes: Sequence[Node]) -> list[Node]:
    """Returns nodes through which a subgraph reads `nodes` of the enclosing graph."""
    return [x if x.op == "constant" else _make_input(builder.get_name(x), x) for x in nodes]


def _build_body(
    builder: GraphBuilder, function: Callable[..., Any], captured: Sequence[Node], input_types: Sequence[Any]
) -> onnx.GraphProto:
    """Returns `function(*captured, *inputs)` as a subgraph."""
    body = builder.make_subgraph_builder()
    inputs = [_make_input(body.make_name("input"), x) for x in input_types]
    outputs = _emit_function(body, function, [*_capture_nodes(builder, captured), *inputs])
    return body.build_graph(inputs, {body.make_name("output"): node for node in outputs})


def _emit_scan(builder: GraphBuilder, node: Node, *inputs: Node) -> list[str]:
    constants, carry, arrays = split_scan_operands(inputs, node.params)
    jaxpr, direction = node.params["jaxpr"], int(node.params["reverse"])
    names, types = list(map(builder.get_name, [*carry, *arrays])), jaxpr.in_avals[len(constants) :]
    # Scan needs at least one scanned input, so a vector of zeros is always added.
    names.append(builder.emit("Expand", np.int32(0), builder.emit_shape([node.params["length"]])))
    types = [*types, jax.ShapeDtypeStruct((), np.int32)]
    attributes = {
        "body": _build_body(builder, lambda *operands: core.jaxpr_as_fun(jaxpr)(*operands[:-1]), constants, types),
        "num_scan_inputs": len(arrays) + 1,
        "scan_input_directions": [direction] * (len(arrays) + 1),
        "scan_output_directions": [direction] * (len(jaxpr.outvars) - len(carry)) or None,
    }
    return builder.emit_outputs("Scan", names, len(jaxpr.outvars), **attributes)


def _emit_while(builder: GraphBuilder, node: Node, *inputs: Node) -> list[str]:
    condition_count = node.params["cond_nconsts"]
    constant_count = condition_count + node.params["body_nconsts"]
    compute_condition, compute_body = (core.jaxpr_as_fun(node.params[name]) for name in ("cond_jaxpr", "body_jaxpr"))

    def run_iteration(*operands: jax.Array) -> list[jax.Array]:
        carry = compute_body(*operands[condition_count:constant_count], *operands[constant_count + 2 :])
        return [*compute_condition(*operands[:condition_count], *carry), *carry]

    carry = inputs[constant_count:]
    types = [jax.ShapeDtypeStruct((), np.int64), jax.ShapeDtypeStruct((), bool), *carry]  # The counter and condition.
    body = _build_body(builder, run_iteration, inputs[:constant_count], types)
    [condition] = _emit_function(
        builder, compute_condition, _capture_nodes(builder, [*inputs[:condition_count], *carry])
    )
    return builder.emit_outputs("Loop", ["", *map(builder.get_name, [condition, *carry])], len(carry), body=body)


def _emit_cond(builder: GraphBuilder, node: Node, *inputs: Node) -> list[str]:
    first_branch, *other_branches = map(core.jaxpr_as_fun, node.params["branches"])
    functions: dict[str, Callable[..., Any]] = {
        "then_branch": lambda index, *operands: first_branch(*operands),
        "else_branch": lambda index, *operands: jax.lax.switch(index - 1, other_branches, *operands),
    }
    bodies = {name: _build_body(builder, function, inputs, []) for name, function in functions.items()}
    is_first = builder.emit("Equal", builder.get_name(inputs[0]), np.int32(0))
    return builder.emit_outputs("If", [is_first], len(node.equation.outvars), **bodies)


EMITTERS = operators.EMITTERS | {"cond": _emit_cond, "scan": _emit_scan, "while": _emit_while}
