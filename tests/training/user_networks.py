"""Small networks and a loss, as a user would register them. Tests import this file with `--import` or `runpy`."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import nnx

import sod_jax
from sod_jax.backbones import make_backbone
from sod_jax.nn import NonLocalAttention


@sod_jax.register_network("linen", inputs=("image", "depth"))
class LinenNet(nn.Module):
    widths: tuple[int, ...] = (4, 6)
    dropout_rate: float = 0.0
    attention: bool = False

    @nn.compact
    def __call__(self, image, depth, *, train=False):
        x = jnp.concatenate([image, depth], axis=-1)
        for width in self.widths:
            x = nn.Conv(width, (3, 3), strides=2, use_bias=False)(x)
            x = nn.tanh(nn.BatchNorm(use_running_average=not train, momentum=0.5)(x))
        x = NonLocalAttention(4, name="attention")(x) if self.attention else x
        x = nn.Dropout(self.dropout_rate, deterministic=not train)(x)
        return {"saliency": nn.Dense(1)(x), "coarse": nn.Dense(1)(x[:, ::3, ::2])}


@sod_jax.register_network("nnx", inputs=("image", "depth"))
class NNXNet(nnx.Module):
    def __init__(self, dropout_rate=0.0, *, rngs):
        self.convs = nnx.List([nnx.Conv(6, 4, (3, 3), strides=2, use_bias=False, rngs=rngs)])
        self.norm, self.head = nnx.BatchNorm(4, momentum=0.5, rngs=rngs), nnx.Linear(4, 1, rngs=rngs)
        self.dropout = nnx.Dropout(dropout_rate, rngs=rngs)

    def __call__(self, image, depth):
        return self.head(self.dropout(nnx.tanh(self.norm(self.convs[0](jnp.concatenate([image, depth], axis=-1))))))


@sod_jax.register_network("linen_backbone")
class LinenBackboneNet(nn.Module):
    frozen: bool = False

    @nn.compact
    def __call__(self, image):
        return nn.Dense(1)(make_backbone("vgg16", last=2, width=0.0625, frozen=self.frozen, name="encoder")(image)[2])


@sod_jax.register_network("nnx_backbone")
class NNXBackboneNet(nnx.Module):
    def __init__(self, frozen=False, *, rngs):
        self.encoder = nnx.bridge.ToNNX(make_backbone("vgg16", last=2, width=0.0625, frozen=frozen), rngs=rngs)
        self.head = nnx.Linear(8, 1, rngs=rngs)

    def __call__(self, image):
        return self.head(self.encoder(image)[2])


@sod_jax.register_network("probe")
class ProbeNet(nn.Module):
    """Its logit is the step, and it records the mean and the mean square of a random number over the devices."""

    @nn.compact
    def __call__(self, image, *, train=False, step=0):
        moments = self.variable("probe", "moments", jnp.zeros, (8, 2))
        if train and not self.is_initializing():
            value = nn.Dropout(0.5, deterministic=False)(jnp.ones(1000)).mean()
            moments.value = moments.value.at[step].set(jnp.array([value, value**2]))
        return 0 * nn.Dense(1)(image) + step


@sod_jax.register_loss("step_probe")
def compute_step_probe_loss(logits, mask, step, rng):
    return 10 * logits.mean() + step + 0 * jax.random.uniform(rng)


@sod_jax.register_network("integers")
class IntegerNet(nn.Module):
    """It has integer variables that float32 cannot hold, and one that differs between microbatches."""

    @nn.compact
    def __call__(self, image, *, train=False):
        self.variable("state", "primes", lambda: jnp.array([805459861, 2654435761], jnp.uint32))
        self.variable("state", "flags", lambda: jnp.array([True, False]))
        counter = self.variable("state", "counter", lambda: jnp.int32(-805459861))
        sample = self.variable("state", "sample", lambda: jnp.zeros(2, jnp.int8))
        mean = self.variable("state", "mean", jnp.zeros, 2)
        if train and not self.is_initializing():
            counter.value += 1
            sample.value = jax.random.randint(self.make_rng("noise"), (2,), 60, 127, jnp.int8)
            mean.value = jnp.float32(sample.value)
        return nn.Dense(1)(image)
