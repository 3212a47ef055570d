"""The context that selects platform-specific implementations of the ops."""

import contextlib
from typing import Literal, NamedTuple, get_args

import jax

from sod_jax.errors import make_unknown_name_error
from sod_jax.runtime import gpu

type Mode = Literal["training", "inference"]

PLATFORMS = ("cpu", "gpu", "tpu")


class _KernelTarget(NamedTuple):
    platform: str = ""
    use: str = ""
    has_cudnn_attention: bool = False


_target = jax.make_user_context(default_value=_KernelTarget())


def select_kernel_target(platform: str, use: Mode) -> contextlib.AbstractContextManager[None]:
    """Returns the part of `tuned_for` that the ops read."""
    if platform not in PLATFORMS and platform != jax.default_backend():  # A PJRT plugin can add a platform.
        raise make_unknown_name_error("platform", str(platform), PLATFORMS)
    if use not in (modes := get_args(Mode.__value__)):
        raise make_unknown_name_error("use", str(use), modes)
    architecture = gpu.get_cuda_architecture(jax.local_devices()[0]) if platform == "gpu" else None
    return _target(_KernelTarget(platform, use, (architecture or 0) >= gpu.FIRST_BFLOAT16_ARCHITECTURE))


def is_kernel_target(platform: str, use: Mode | None = None) -> bool:
    """Returns whether the enclosing `tuned_for` names `platform`, and `use` if that is given."""
    return _target.value.platform == platform and use in (None, _target.value.use)


def has_kernel_target() -> bool:
    """Returns whether there is an enclosing `tuned_for`."""
    return bool(_target.value.platform)


def has_cudnn_attention() -> bool:
    """Returns whether the enclosing `tuned_for` targets a GPU with cuDNN's fused attention: Ampere or later."""
    return _target.value.has_cudnn_attention
