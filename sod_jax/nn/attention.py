"""Non-local attention and its guided variants (SynergyNet, Eq. 1, 3 and 6)."""

from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from sod_jax.nn.attention_ops import attend, compute_attention_logits
from sod_jax.nn.conv import Conv, Layer
from sod_jax.nn.kernel_selection import is_kernel_target
from sod_jax.nn.resample import resize


class _Projections(NamedTuple):
    query: jax.Array
    key: jax.Array
    value: jax.Array
    output_layer: Conv  # W_z

    def aggregate(self, value: jax.Array) -> jax.Array:
        """Returns the attention-weighted sums of `value` [B, H, W, E]."""
        return attend(*map(_flatten_positions, (self.query, self.key, value))).reshape(value.shape)

    def add_to(self, f: jax.Array) -> jax.Array:
        return self.output_layer(self.aggregate(self.value)) + f.astype(self.value.dtype)


class NonLocalAttention(Layer):
    """Single-head attention over all positions, with a residual (Wang et al., 2018; SynergyNet's Eq. 1 and 3).

        u = W_z softmax((W_theta q)^T (W_phi f) / sqrt(inner)) g(f) + f

    W_z is initialised to zero, so the block starts as the identity. If the "intermediates" collection is mutable,
    each call sows the softmax as "attention_weights", float32 [B, H * W, H * W] with queries along axis 1.

    Attributes:
        inner: The channel count of the queries, keys and values.

    >>> f, deeper = jnp.ones((1, 6, 5, 12)), jnp.ones((1, 3, 3, 20))
    >>> u, _ = NonLocalAttention(inner=8).init_with_output(jax.random.key(0), f, deeper)
    >>> u.shape, bool((u == f).all())
    ((1, 6, 5, 12), True)
    """

    inner: int = 64

    def __call__(self, f: jax.Array, query: jax.Array | None = None) -> jax.Array:
        """Computes u.

        Args:
            f: Features [B, H, W, C].
            query: q, by default `f`. Any other map [B, H', W', C'] is resized to `f`: feature-guided attention.

        Returns:
            u, [B, H, W, C].
        """
        return self._project(f, query).add_to(f)

    def apply_with_head(
        self, f: jax.Array, query: jax.Array | None, head: Callable[[jax.Array], jax.Array]
    ) -> tuple[jax.Array, jax.Array]:
        """Computes u and head(u).

        Softmax weights sum to 1, so attention commutes with affine maps. Inference on a CPU therefore applies `head`
        to the values and aggregates only its channels, which is much cheaper in a program that does not return u.

        Args:
            f: Features [B, H, W, C].
            query: As in `__call__`.
            head: An affine map of each pixel's channels, such as a 1x1 convolution.

        Returns:
            u and head(u).
        """
        projections = self._project(f, query)
        u = projections.add_to(f)
        if not is_kernel_target("cpu", "inference"):
            return u, head(u)
        value = head(projections.output_layer(projections.value)) - head(jnp.zeros_like(f[:1, :1, :1]))
        return u, projections.aggregate(value.astype(projections.value.dtype)) + head(f)

    @nn.compact
    def _project(self, f: jax.Array, query: jax.Array | None) -> _Projections:
        query = f if query is None else resize(query, f.shape[1:3])
        theta, phi = (self.linear(self.inner, name=name, gain=0.1) for name in ("theta", "phi"))
        query, key = _project_query_key(theta, query, phi(f) * self.inner**-0.5)
        if self.is_mutable_collection("intermediates") and not self.is_initializing():
            logits = compute_attention_logits(_flatten_positions(query), _flatten_positions(key))
            self.sow("intermediates", "attention_weights", jax.nn.softmax(logits))
        return _Projections(
            query, key, self.linear(self.inner, name="g")(f), self.linear(f.shape[-1], name="z", gain=0.0)
        )


def _flatten_positions(x: jax.Array) -> jax.Array:
    return x.reshape(x.shape[0], -1, x.shape[-1])


def _project_query_key(theta: Conv, query: jax.Array, key: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns the narrowest query and key whose dot products equal theta(query) . key.

    Since (W q + b) . k = [q, 1] . [W^T k, b . k], a query of P channels needs only P + 1.
    """
    channels = query.shape[-1]
    if 2 * (channels + 1) > theta.features or is_kernel_target("gpu"):  # cuDNN needs keys as wide as the values.
        return theta(query), key
    projected_basis = theta(jnp.eye(channels + 1, channels, dtype=query.dtype)[None, None])[0, 0]
    bias = projected_basis[-1:]
    matrix = jnp.concatenate([projected_basis[:-1] - bias, bias])
    return jnp.concatenate([query, jnp.ones_like(query[..., :1])], axis=-1).astype(key.dtype), key @ matrix.T


class PredictionGuidedAttention(NonLocalAttention):
    """`NonLocalAttention` whose query is the stack A of earlier predictions (SynergyNet's Eq. 6).

        v = W_z softmax((W_theta A)^T (W_phi u) / sqrt(inner)) g(u) + u

    >>> u, predictions = jnp.ones((1, 6, 5, 12)), jnp.ones((1, 24, 20, 2))
    >>> v, _ = PredictionGuidedAttention(inner=8).init_with_output(jax.random.key(0), u, predictions)
    >>> v.shape
    (1, 6, 5, 12)
    """

    def __call__(self, u: jax.Array, predictions: jax.Array) -> jax.Array:  # type: ignore[override]
        """Computes v.

        Args:
            u: Features [B, H, W, C].
            predictions: A, [B, H', W', P], of any height and width.

        Returns:
            v, [B, H, W, C].
        """
        return super().__call__(u, predictions)
