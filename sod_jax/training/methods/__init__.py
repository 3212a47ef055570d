"""Training methods: what each contributes to the one training loop.

`METHODS` holds the classes by `config.method`; add an entry to train with your own. `Players` is the type of a dict of
values by parameter group, such as "network" and "discriminators".
"""

from ml_collections import ConfigDict

from sod_jax.errors import SodError, make_unknown_name_error
from sod_jax.models.registry import IMPORT_HINT
from sod_jax.training.methods.base import Batch, Method, Players, StepContext
from sod_jax.training.methods.lean import LeanMethod
from sod_jax.training.methods.pcanet import PCANetMethod
from sod_jax.training.methods.supervised import SupervisedMethod
from sod_jax.training.methods.synergy import SynergyMethod

__all__ = [
    "METHODS",
    "Batch",
    "LeanMethod",
    "Method",
    "PCANetMethod",
    "Players",
    "StepContext",
    "SupervisedMethod",
    "SynergyMethod",
]

METHODS: dict[str, type[Method]] = {
    "pcanet": PCANetMethod,
    "synergy": SynergyMethod,
    "lean": LeanMethod,
    "supervised": SupervisedMethod,
}


def get_method_class(name: str) -> type[Method]:
    if name not in METHODS:
        raise SodError(f"{make_unknown_name_error('method', name, METHODS)} {IMPORT_HINT}")
    return METHODS[name]


def make_method(config: ConfigDict) -> Method:
    """Builds the method of a config that `resolve_config` returned."""
    return get_method_class(config.method)(config)
