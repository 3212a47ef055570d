"""Dot-product attention whose memory is linear in the sequence length."""

import jax
import jax.numpy as jnp

from sod_jax.arithmetic import ceil_div
from sod_jax.nn.kernel_selection import has_cudnn_attention

MIN_CUDNN_LENGTH = 64
MAX_CUDNN_FEATURES = 128


def attend(
    query: jax.Array, key: jax.Array, value: jax.Array, *, bias: jax.Array | None = None, block: int = 1025
) -> jax.Array:
    """Computes softmax(query key^T + bias) value, without scaling the logits.

    Args:
        query: [B, N, D].
        key: [B, M, D].
        value: [B, M, E].
        bias: [G, N, M], where G divides B. It repeats along the batch, and disables blocking and cuDNN.
        block: The most queries whose logits are held at once, or proportionally more for fewer keys than this. The
            backward pass recomputes each block. The default covers a 32x32 map and a class token. cuDNN's fused
            attention does its own blocking.

    Returns:
        [B, N, E], in the dtype of `value`.
    """
    if bias is None and _can_use_cudnn(query, key, value):
        return _attend_with_cudnn(query, key, value)

    def attend_block(query: jax.Array) -> jax.Array:
        logits = compute_attention_logits(query, key)
        if bias is not None:
            logits = (logits.reshape(-1, *bias.shape) + bias).reshape(logits.shape)
        weights = jnp.exp(logits - jax.lax.stop_gradient(logits.max(axis=-1, keepdims=True)))
        total = jnp.einsum("bnm,bme->bne", weights.astype(value.dtype), value, preferred_element_type=jnp.float32)
        return (total / weights.sum(axis=-1, keepdims=True)).astype(value.dtype)

    batch, length, features = query.shape
    block = max(block, block**2 // key.shape[1])
    if length <= block or bias is not None:
        return attend_block(query)
    block_count = ceil_div(length, block)
    blocks = _pad_sequence(query, block_count).reshape(batch, block_count, -1, features)
    result = jax.lax.map(jax.checkpoint(attend_block), blocks.swapaxes(0, 1))
    return result.swapaxes(0, 1).reshape(batch, -1, value.shape[-1])[:, :length]


def compute_attention_logits(query: jax.Array, key: jax.Array) -> jax.Array:
    """Returns query key^T as float32 [B, N, M], for query [B, N, D] and key [B, M, D]."""
    return jnp.einsum("bnd,bmd->bnm", query, key, preferred_element_type=jnp.float32)


def _pad_sequence(x: jax.Array, multiple: int) -> jax.Array:
    return jnp.pad(x, ((0, 0), (0, -x.shape[1] % multiple), (0, 0)))


def _can_use_cudnn(query: jax.Array, key: jax.Array, value: jax.Array) -> bool:
    _, length, features = query.shape
    return (
        has_cudnn_attention()
        and query.dtype == key.dtype == value.dtype == jnp.bfloat16
        and query.shape == value.shape
        and length >= MIN_CUDNN_LENGTH
        and features % 8 == 0
        and features <= MAX_CUDNN_FEATURES
    )


def _attend_with_cudnn(query: jax.Array, key: jax.Array, value: jax.Array) -> jax.Array:
    """Runs fused attention. Its backward pass needs an even length, so an odd one is padded with a masked position."""
    batch, length, _ = query.shape
    lengths = jnp.full(batch, length, jnp.int32) if length % 2 else None
    query, key, value = (_pad_sequence(x, 2)[:, :, None] for x in (query, key, value))  # The new axis is the head.
    result = jax.nn.dot_product_attention(
        query, key, value, scale=1.0, query_seq_lengths=lengths, key_value_seq_lengths=lengths, implementation="cudnn"
    )
    return result[:, :length, 0]
