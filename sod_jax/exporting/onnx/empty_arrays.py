"""Removes operations on arrays without elements, which runtimes reject or compute wrongly.

Every empty array becomes a broadcast scalar, and no other operation reads one.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

# The result of each primitive when an operand is empty.
IDENTITIES = {"conv_general_dilated": 0, "dot_general": 0, "reduce_and": 1, "reduce_or": 0, "reduce_prod": 1}
IDENTITIES |= {"reduce_sum": 0, "reduce_window_sum": 0}


def is_empty(array: Any) -> bool:
    return 0 in array.shape


def select_empty_decomposition(equation: Any) -> Callable[..., Any] | None:
    """Returns a function of the operands that computes the equation without its empty arrays, if it has any."""
    name, results = equation.primitive.name, [variable.aval for variable in equation.outvars]
    operands = [variable.aval for variable in equation.invars]

    def fill_results(value: Any) -> Sequence[jax.Array]:
        return [jnp.full(result.shape, value, result.dtype) for result in results]

    if all(map(is_empty, results)):
        is_broadcast_scalar = name == "broadcast_in_dim" and not operands[0].shape
        return None if is_broadcast_scalar else lambda *_: fill_results(0)
    if not any(map(is_empty, operands)):
        return None
    if name in IDENTITIES:
        return lambda *_: fill_results(IDENTITIES[name])
    if name == "concatenate":
        return lambda *arrays: jnp.concatenate([x for x in arrays if not is_empty(x)], equation.params["dimension"])
    if name == "pad":
        return lambda x, value: fill_results(value)
    if name.startswith("scatter") and is_empty(operands[2]):
        return lambda x, *_: x
    return None
