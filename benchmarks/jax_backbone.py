"""A backbone alone, for `jax_worker`. `timm_backbone` does the same work in PyTorch."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import optax

from sod_jax.backbones import make_backbone
from sod_jax.models.base import run_initializers
from sod_jax.nn import KERNEL_CACHE, tuned_for
from sod_jax.runtime import dtypes

SIZE = 352


def make_backbone_call(name: str, mode: str, batch_size: int) -> Callable[[], Any]:
    """Returns inference of all levels, or an AdamW step on the sum of their mean squares."""
    dtype, platform = dtypes.resolve_dtype(), jax.default_backend()
    module = make_backbone(name, first=make_backbone(name).first_level, last=6, dtype=dtype)
    images = np.random.default_rng(0).integers(0, 256, (batch_size, SIZE, SIZE, 3), np.uint8)
    variables = run_initializers(module.init, jax.random.key(0), [jax.ShapeDtypeStruct(images.shape, np.float32)])
    compile_function = jax.jit(compiler_options=dtypes.get_compiler_options(dtype))

    def apply(variables: Any, images: jax.Array, **options: Any) -> Any:
        with tuned_for(platform, "inference" if mode == "infer" else "training"):
            return module.apply(variables, images / 255, **options)

    if mode == "infer":
        variables |= jax.jit(lambda *arguments: apply(*arguments, mutable=KERNEL_CACHE)[1])(variables, images)
        predict = compile_function(apply)
        return lambda: jax.block_until_ready(predict(variables, images))

    def compute_loss(variables: Any, images: jax.Array) -> jax.Array:
        return sum((x.astype(np.float32) ** 2).mean() for x in apply(variables, images).values())

    optimizer = optax.adamw(1e-6)
    state = variables, optimizer.init(variables)

    @jax.jit(compiler_options=dtypes.get_compiler_options(dtype), donate_argnums=0)
    def update(state: Any, images: jax.Array) -> Any:
        updates, optimizer_state = optimizer.update(jax.grad(compute_loss)(state[0], images), state[1], state[0])
        return optax.apply_updates(state[0], updates), optimizer_state

    def run_step() -> None:
        nonlocal state
        state = jax.block_until_ready(update(state, images))

    return run_step
