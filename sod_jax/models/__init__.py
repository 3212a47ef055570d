"""The papers' networks, that of the shipped models, and the registry that adds a user's own."""

from sod_jax.models.base import Network, NetworkOutput
from sod_jax.models.lean import LeanNet, LeanOutput
from sod_jax.models.pcanet import PCANet, PCANetOutput
from sod_jax.models.registry import register_network
from sod_jax.models.synergy import SynergyNet, SynergyOutput

__all__ = [
    "LeanNet",
    "LeanOutput",
    "Network",
    "NetworkOutput",
    "PCANet",
    "PCANetOutput",
    "SynergyNet",
    "SynergyOutput",
    "register_network",
]
