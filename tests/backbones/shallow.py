"""Variants of each family with few blocks, which compile quickly."""

from sod_jax.backbones import ConvNeXt, Hiera, MobileNet, PVTv2, Swin, mobilenet, register_backbone_family

DEPTHS = (1, 2, 1, 1)
FAMILIES = {
    "swin": (Swin, {"depths": DEPTHS, "features": 32}),
    "pvt": (PVTv2, {"depths": (1, 1, 1, 1), "features": (8, 16, 20, 32)}),
    "convnext": (ConvNeXt, {"depths": (1, 1, 1, 1), "features": 8, "has_grn": True}),
    "hiera": (Hiera, {"depths": DEPTHS, "features": 8, "global_blocks": (2,)}),
    "mobilenet": (MobileNet, {"rows": tuple(mobilenet.V3_SMALL[i]._replace(repeats=1) for i in (0, 1, 3, 6))}),
}


def register_shallow_variants():
    for name, (family, fields) in FAMILIES.items():
        register_backbone_family({name: fields | {"repository": f"nobody/{name}"}})(family)
