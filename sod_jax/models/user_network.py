"""Adapts a plain Flax module to the `Network` protocol."""

import dataclasses
import functools
import inspect
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from sod_jax.errors import SodError
from sod_jax.models.base import (
    TrainingMode,
    Variables,
    apply_linen_in_training,
    init_variables,
    list_mask_outputs,
    make_abstract_inputs,
)
from sod_jax.targets import MASK, get_default_target

STEP_COLLECTION = "training_step"  # Holds the last step's number for a module that takes `step`.
SUPPLIED_ARGUMENTS = frozenset({"self", "parent", "name", "dtype", "param_dtype", "rngs"})


class NamedLogits(NamedTuple):
    """The `NetworkOutput` of a user's module. `extras` are the outputs without a target, unchanged."""

    logits: dict[str, jax.Array]
    extras: dict[str, Any]

    @property
    def saliency(self) -> jax.Array:
        return self.logits["saliency"]

    def maps(self) -> dict[str, jax.Array]:
        return self.logits


def get_parameters(module: type) -> dict[str, inspect.Parameter]:
    """Returns the named parameters of the module's constructor."""
    parameters = inspect.signature(module.__init__).parameters  # type: ignore[misc]
    return {name: p for name, p in parameters.items() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}


def get_default_kwargs(module: type) -> dict[str, Any]:
    """Returns the constructor's arguments that a config can hold, with their defaults. A required one is None."""

    def is_json(value: Any) -> bool:
        return all(map(is_json, value)) if isinstance(value, tuple) else isinstance(value, int | float | str | None)

    parameters = get_parameters(module)
    defaults = {name: None if p.default is p.empty else p.default for name, p in parameters.items()}
    return {name: value for name, value in defaults.items() if name not in SUPPLIED_ARGUMENTS and is_json(value)}


def validate_signature(module: Any, inputs: tuple[str, ...]) -> None:
    """Rejects a class that cannot be called with `inputs`."""
    if not (isinstance(module, type) and issubclass(module, nn.Module)):
        from flax import nnx  # Slow to import.

        if not (isinstance(module, type) and issubclass(module, nnx.Module)):
            raise SodError(f"register_network takes a subclass of flax.linen.Module or nnx.Module, not {module!r}.")
    if not any("__call__" in vars(base) for base in module.__mro__ if not base.__module__.startswith("flax.")):
        raise SodError(f"{module.__name__} defines no __call__.")
    signature = inspect.signature(module.__call__)
    try:
        signature.bind(None, *inputs, **{key: None for key in ("train", "step") if key in signature.parameters})
    except TypeError as error:
        raise SodError(
            f"{module.__name__}.__call__{signature} does not match inputs={inputs}: {error}. It must take one array "
            "for each input, and optionally the keywords `train` and `step`."
        ) from None
    if flags := signature.parameters.keys() & {"training", "is_training", "deterministic"}:
        raise SodError(f"{module.__name__}.__call__ takes `{min(flags)}`, but the mode is passed as `train`.")


@dataclasses.dataclass(frozen=True)
class UserNetwork:
    """A user's module as a `Network`. Its variables have the same paths as those of the module alone."""

    module_class: type
    kwargs: tuple[tuple[str, Any], ...]
    inputs: tuple[str, ...]
    declared_targets: tuple[tuple[str, str | None], ...]
    size: int
    requested_dtype: Any = None

    @property
    def dtype(self) -> Any:
        """The requested dtype if the module has a `dtype` argument, and otherwise float32."""
        return (self.requested_dtype if "dtype" in get_parameters(self.module_class) else None) or jnp.float32

    @functools.cached_property
    def outputs(self) -> tuple[str, ...]:
        variables = jax.eval_shape(lambda: init_variables(self, self.size))
        names = jax.eval_shape(self.apply, variables, *make_abstract_inputs(self, self.size)).maps()
        return ("saliency", *(name for name in names if name != "saliency"))

    @property
    def targets(self) -> dict[str, str]:
        return {name: self.get_target(name) or MASK for name in self.outputs}

    @property
    def side_outputs(self) -> tuple[str, ...]:
        return list_mask_outputs(self.targets)

    def get_target(self, output_name: str) -> str | None:
        return dict(self.declared_targets).get(output_name, get_default_target(output_name))

    def init(self, rngs: jax.Array, /, *inputs: jax.Array) -> Variables:
        variables = self._init(rngs, list(inputs), self._select_keywords(train=True, step=jnp.int32(0)))
        return variables | ({STEP_COLLECTION: {"step": jnp.int32(0)}} if self._select_keywords(step=0) else {})

    def apply(self, variables: Variables, /, *inputs: Any, mutable: Any = False) -> Any:
        """Returns `NamedLogits` in inference mode and, unless `mutable` is False, those collections."""
        keywords = self._select_keywords(train=False, step=variables.get(STEP_COLLECTION, {}).get("step"))
        result, collections = self._apply(_omit_step(variables), inputs, keywords, mutable or [])
        output = self._convert_result(result, inputs[0].shape[0])
        return output if mutable is False else (output, collections)

    def apply_in_training(self, variables: Variables, inputs: Sequence[Any], mode: TrainingMode) -> Any:
        keywords = self._select_keywords(train=True, step=mode.step)
        result, collections = self._apply_in_training(_omit_step(variables), inputs, keywords, mode)
        if "step" in keywords:
            collections[STEP_COLLECTION] = {"step": mode.step}
        return self._convert_result(result, inputs[0].shape[0]), collections

    def _init(self, key: jax.Array, inputs: list[jax.Array], keywords: dict[str, Any]) -> Variables:
        raise NotImplementedError

    def _apply(self, variables: Variables, inputs: Sequence[Any], keywords: dict[str, Any], mutable: Any) -> Any:
        raise NotImplementedError

    def _apply_in_training(
        self, variables: Variables, inputs: Sequence[Any], keywords: dict[str, Any], mode: TrainingMode
    ) -> Any:
        raise NotImplementedError

    @property
    def _constructor_kwargs(self) -> dict[str, Any]:
        return dict(self.kwargs) | ({"dtype": self.dtype} if "dtype" in get_parameters(self.module_class) else {})

    def _select_keywords(self, **keywords: Any) -> dict[str, Any]:
        parameters = inspect.signature(self.module_class.__call__).parameters
        return {name: value for name, value in keywords.items() if name in parameters}

    def _convert_result(self, result: Any, batch_size: Any) -> NamedLogits:
        class_name = self.module_class.__name__
        logits = dict(result) if isinstance(result, Mapping) else {"saliency": result}
        if "saliency" not in logits or not all(isinstance(name, str) for name in logits):
            raise SodError(f"{class_name} returns the keys {list(logits)}. They must be strings, one 'saliency'.")
        extras = {name: logits.pop(name) for name in list(logits) if self.get_target(name) is None}
        for name, value in logits.items():
            if not isinstance(value, jax.Array):
                raise SodError(
                    f"{class_name} returns a {type(value).__name__} as '{name}'. Return logits [B, h, w, 1], or a "
                    'dict of them, such as {"saliency": logits, "side3": side_logits}.'
                )
            is_map = value.ndim == 4 and value.shape[0] == batch_size and value.shape[3] == 1
            if not is_map or not jnp.issubdtype(value.dtype, jnp.floating):
                raise SodError(
                    f"The output '{name}' of {class_name} is {value.dtype}{list(value.shape)} for a batch of "
                    f"{batch_size}. It must be float logits [B, h, w, 1], or have the target None."
                )
        return NamedLogits({name: value.astype(jnp.float32) for name, value in logits.items()}, extras)


class LinenNetwork(UserNetwork):
    def _init(self, key: jax.Array, inputs: list[jax.Array], keywords: dict[str, Any]) -> Variables:
        return dict(self.module_class(**self._constructor_kwargs).init(key, *inputs, **keywords))

    def _apply(self, variables: Variables, inputs: Sequence[Any], keywords: dict[str, Any], mutable: Any) -> Any:
        return self.module_class(**self._constructor_kwargs).apply(variables, *inputs, **keywords, mutable=mutable)

    def _apply_in_training(
        self, variables: Variables, inputs: Sequence[Any], keywords: dict[str, Any], mode: TrainingMode
    ) -> Any:
        module = self.module_class(**self._constructor_kwargs)
        return apply_linen_in_training(module, variables, inputs, mode, **keywords)


def _omit_step(variables: Variables) -> Variables:
    return {name: values for name, values in variables.items() if name != STEP_COLLECTION}
