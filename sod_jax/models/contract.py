"""The checks of a user's module that need its traced computation."""

import contextlib
import functools
import os
import re
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
from flax.traverse_util import flatten_dict
from jax.interpreters import partial_eval

from sod_jax.errors import SodError, format_list
from sod_jax.models.base import Network, TrainingMode, Variables, init_variables, make_abstract_inputs
from sod_jax.nn import KERNEL_CACHE

CHECK_BATCH_SIZE = 2
AUTOMATIC_NAME = re.compile(r"[A-Z_]\w*_\d+")  # Linen's name for a layer that is given none, such as "Dense_0".
# The standard library, the installed packages and this package.
LIBRARY_PATHS = tuple(str(Path(x).parents[i]) + os.sep for x, i in ((os.__file__, 0), (jax.__file__, 1), (__file__, 1)))


@contextlib.contextmanager
def wrap_user_errors(subject: str, phase: str, hint: str = "") -> Iterator[None]:
    """Turns any exception into a `SodError` that names the last line of the user's code in its traceback."""
    try:
        yield
    except SodError:
        raise
    except Exception as error:
        frames = [x for x in traceback.extract_tb(error.__traceback__) if not x.filename.startswith(LIBRARY_PATHS)]
        location = f" at {frames[-1].filename}:{frames[-1].lineno}" if frames else ""
        raise SodError(f"{subject} fails {phase}{location}: {type(error).__name__}: {error}{hint}") from error


def validate_network(network: Network, class_name: str, size: int) -> None:
    """Traces initialisation, training and inference on abstract inputs, and raises `SodError` on any failure."""
    subject = f"{class_name}, on {size}x{size} inputs,"
    inputs = make_abstract_inputs(network, size, CHECK_BATCH_SIZE)
    with wrap_user_errors(subject, "in initialisation"):
        variables = jax.eval_shape(lambda: init_variables(network, size))
    if not jax.tree.leaves(variables.get("params")):
        raise SodError(f"{class_name} has no parameters to train.")

    with wrap_user_errors(subject, "in training (train=True)"):
        mutable = nn.DenyList(["params", "intermediates", KERNEL_CACHE])
        mode = TrainingMode(jax.numpy.int32(0), jax.random.key(0), mutable)
        training_paths, collections = _trace_dependencies(
            lambda variables, *inputs: network.apply_in_training(variables, inputs, mode), variables, inputs
        )
    for name, updated in collections.items():
        if jax.tree.map(jax.numpy.shape, updated) != jax.tree.map(jax.numpy.shape, variables.get(name, {})):
            raise SodError(
                f"{class_name} adds or resizes variables of the collection '{name}' in training. They would not reach "
                "the loss. Create each variable in initialisation, and sow values only to 'intermediates'."
            )

    hint = " Use BatchNorm(use_running_average=not train) and Dropout(deterministic=not train)."
    with wrap_user_errors(subject, "in inference (train=False)", hint):
        inference_paths, _ = _trace_dependencies(functools.partial(network.apply, mutable=[]), variables, inputs)
    for output in sorted(inference_paths.keys() & training_paths.keys()):
        added = _list_automatic_names(inference_paths[output] - training_paths[output])
        if added and (removed := _list_automatic_names(training_paths[output] - inference_paths[output])):
            raise SodError(
                f"The output '{output}' of {class_name} reads {format_list(removed)} in training, but "
                f"{format_list(added)} in inference: a layer that only one mode creates shifts the automatic names of "
                'those after it. Name that layer, as in nn.Dense(1, name="auxiliary_head").'
            )


def _trace_dependencies(
    apply: Callable[..., Any], variables: Variables, inputs: list[Any]
) -> tuple[dict[str, set[tuple[str, ...]]], Variables]:
    """Returns the paths of the parameters that each output depends on, and the abstract updated collections."""
    traced, (output, collections) = jax.make_jaxpr(
        lambda params, variables, *inputs: apply(variables | {"params": params}, *inputs), return_shape=True
    )(variables["params"], variables, *inputs)
    jaxpr, paths = traced.jaxpr, sorted(flatten_dict(variables["params"]))  # In the order of a pytree's leaves.
    dependencies = {}
    for index, name in enumerate(sorted(output.maps())):
        _, is_used = partial_eval.dce_jaxpr(jaxpr, [i == index for i in range(len(jaxpr.outvars))])
        dependencies[name] = {path for path, flag in zip(paths, is_used, strict=False) if flag}
    return dependencies, collections


def _list_automatic_names(paths: set[tuple[str, ...]]) -> list[str]:
    return sorted({"/".join(path[:-1]) for path in paths if any(map(AUTOMATIC_NAME.fullmatch, path[:-1]))})
