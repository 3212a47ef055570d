"""The built-in networks' loss terms. Each is a mean over an image's valid pixels, then over images."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from sod_jax.losses import absolute_error, compute_weighted_loss, cross_entropy, depth_l1, structure_loss
from sod_jax.models import LeanOutput, PCANetOutput, SynergyOutput
from sod_jax.nn import resize

type Terms = dict[str, jax.Array]  # Scalars by name.


def pcanet_terms(output: PCANetOutput, mask: jax.Array, *, level_wise: bool = True) -> Terms:
    """Returns the terms of PCANet's Eq. 4, all of weight 1: three heads at five levels (Eq. 2), and their mixture."""
    heads = {"rgb": output.rgb_sides, "depth": output.depth_sides, "joint": output.joint_sides}
    sides = {f"{head}_{m}": logits for head, levels in heads.items() for m, logits in levels.items()}
    supervised = sides | {"mixture": output.mixture} if level_wise else {"joint_2": output.saliency}
    mask = resize(mask, output.saliency.shape[1:3])
    return {name: cross_entropy(logits, mask) for name, logits in supervised.items()}


def synergy_terms(rgb: SynergyOutput, rgbd: SynergyOutput, mask: jax.Array, depth: jax.Array) -> Terms:
    """Returns SynergyNet's supervised terms (Eq. 4, 5, 7, 8): saliency on the RGB set, and depth on the RGB-D set."""
    assert rgb.initial_saliency is not None and rgbd.initial_depth is not None and rgbd.depth is not None
    return {
        "init_s": cross_entropy(rgb.initial_saliency, mask),
        "init_d": depth_l1(rgbd.initial_depth, depth),
        "fin_s": cross_entropy(rgb.saliency, mask),
        "fin_d": depth_l1(rgbd.depth, depth),
    }


def adversarial_terms(
    discriminator_fn: Callable[[Any, Any], jax.Array], params: Any, source: Any, target: Any
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Returns one task's discriminator loss (Eq. 9, 10), generator loss (Eq. 11, 12) and discriminator accuracy.

    `source`, labelled 0, comes from the set that supervises the task, and `target`, labelled 1, from the other. The
    discriminator loss has gradients only for `params`, and the generator loss only for `target`.
    """
    source_logits, target_logits = (discriminator_fn(params, jax.lax.stop_gradient(x)) for x in (source, target))
    generator_logits = discriminator_fn(jax.lax.stop_gradient(params), target)
    accuracy = (jnp.mean(source_logits < 0) + jnp.mean(target_logits >= 0)) / 2
    discriminator_loss = cross_entropy(source_logits, 0.0) + cross_entropy(target_logits, 1.0)
    return discriminator_loss, cross_entropy(generator_logits, 0.0), accuracy


def synergy_loss(terms: Terms, lambdas: Mapping[str, float]) -> jax.Array:
    """Returns Eq. 14, over those of its terms that an ablation has."""
    weights = {
        "fin_s": lambdas["s"],
        "fin_d": lambdas["d"],
        "init_s": lambdas["init"] * lambdas["s"],
        "init_d": lambdas["init"] * lambdas["d"],
        "adv_s": lambdas["adv_s"],
        "adv_d": lambdas["adv_d"],
    }
    weights = {name: weight for name, weight in weights.items() if name in terms}
    return compute_weighted_loss({name: terms[name] for name in weights}, weights)


def compute_lean_losses(output: LeanOutput, mask: jax.Array, depth: jax.Array | None = None) -> Terms:
    """Returns LeanNet's terms. `mask` belongs to the batch's first images and `depth` to its last; they may overlap."""
    saliency, coarse = output.saliency[: len(mask)], output.coarse[: len(mask)]
    terms = {
        "saliency": structure_loss(saliency, mask),
        "coarse": structure_loss(coarse, resize(mask, coarse.shape[1:3])),
        "absolute": absolute_error(saliency, mask),
    }
    if output.sides:
        terms["sides"] = jnp.stack([cross_entropy(side, resize(mask, side.shape[1:3])) for side in output.sides]).mean()
    if output.depth is not None and depth is not None:
        terms["depth"] = depth_l1(resize(output.depth[-len(depth) :], depth.shape[1:3]), depth)
    return terms
