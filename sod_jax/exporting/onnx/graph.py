"""The intermediate representation between a jaxpr and ONNX: a directed acyclic graph of immutable nodes."""

import collections
import dataclasses
import graphlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

type Shape = tuple[Any, ...]  # Each dimension is an int, or a symbolic expression in the batch size.


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Node:
    """An operation and the array that it computes.

    Attributes:
        op: The name of a JAX primitive, or of an operation that the converter defines, such as "constant".
        inputs: The operands.
        shape: The logical shape. The emitted tensor may have its axes in another order.
        dtype: The element type.
        params: The operation's static parameters.
        equation: The jaxpr equation that it came from, if any.
        is_static: Whether its value depends on neither the model's inputs nor the batch size.
    """

    op: str
    inputs: tuple[Node, ...]
    shape: Shape
    dtype: Any
    params: dict[str, Any] = dataclasses.field(default_factory=dict)
    equation: Any = None
    is_static: bool = False

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def value(self) -> Any:
        """The NumPy array of a constant, and None for any other node."""
        return self.params["value"] if self.op == "constant" else None

    def derive(self, op: str, *inputs: Node, shape: Iterable[Any] | None = None, **params: Any) -> Node:
        """Returns a new node with this node's dtype and, by default, its shape."""
        return Node(op, inputs, self.shape if shape is None else tuple(shape), self.dtype, params)


def make_constant(value: Any) -> Node:
    array = np.asarray(value)
    return Node("constant", (), array.shape, array.dtype, {"value": array}, is_static=True)


def is_float(x: Node) -> bool:
    return jnp.issubdtype(x.dtype, jnp.floating)


def has_symbolic_dimension(shape: Iterable[Any]) -> bool:
    return any(map(jax.export.is_symbolic_dim, shape))


def invert_permutation(permutation: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(permutation)), key=permutation.__getitem__))


def reshape(x: Node, shape: Iterable[Any]) -> Node:
    """Returns `x` with a new shape. Consecutive reshapes are merged."""
    x, shape = x.inputs[0] if x.op == "reshape" else x, tuple(shape)
    if x.shape == shape:
        return x
    return make_constant(x.value.reshape(shape)) if x.op == "constant" else x.derive("reshape", x, shape=shape)


def transpose(x: Node, permutation: Iterable[int]) -> Node:
    """Returns `x` with permuted axes. Consecutive transposes are merged."""
    permutation = tuple(permutation)
    if x.op == "transpose":
        x, permutation = x.inputs[0], tuple(x.params["permutation"][axis] for axis in permutation)
    if permutation == tuple(range(x.ndim)):
        return x
    if x.op == "constant":
        return make_constant(x.value.transpose(permutation))
    return x.derive("transpose", x, shape=[x.shape[axis] for axis in permutation], permutation=permutation)


def sort_nodes(outputs: Iterable[Node]) -> list[Node]:
    """Returns the nodes that `outputs` depend on, each after its inputs."""
    inputs_by_node: dict[Node, tuple[Node, ...]] = {}
    stack = list(outputs)
    while stack:
        if (node := stack.pop()) not in inputs_by_node:
            inputs_by_node[node] = node.inputs
            stack.extend(node.inputs)
    return list(graphlib.TopologicalSorter(inputs_by_node).static_order())


type UseCounts = collections.Counter[Node]
type Rule = Callable[[Node, UseCounts], Node | None]


def rewrite_graph(outputs: Sequence[Node], rule: Rule) -> list[Node]:
    """Replaces each node, after its inputs, with `rule(node, use_counts)` unless that is None."""
    nodes = sort_nodes(outputs)
    use_counts = collections.Counter([*outputs, *(x for node in nodes for x in node.inputs)])
    replacements: dict[Node, Node] = {}
    for node in nodes:
        updated = dataclasses.replace(node, inputs=tuple(replacements[x] for x in node.inputs))
        replacements[node] = rule(updated, use_counts) or updated
        use_counts[replacements[node]] = max(use_counts[replacements[node]], use_counts[node])
    return [replacements[node] for node in outputs]
