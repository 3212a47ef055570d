"""PyTorch state dicts of `tests.reference`, or their gradients, as this project's parameter trees."""

from sod_jax.backbones import make_backbone
from sod_jax.backbones.base import to_hwio


def convert_conv(state, name):
    bias = {"bias": state[f"{name}.bias"]} if f"{name}.bias" in state else {}
    return {"kernel": to_hwio(state[f"{name}.weight"]), **bias}


def convert_vgg(state, prefix, name, blocks):
    backbone = make_backbone(name)
    backbone_state = {key.removeprefix(f"{prefix}."): value for key, value in state.items()}
    layers = [f"conv{block}_{i + 1}" for block in blocks for i in range(backbone.convs[block - 1])]
    return {layer: backbone.convert_weights(layer, backbone_state) for layer in layers}


def convert_pcanet(state):
    params = {"mixture": {"weights": state["mixture.weight"].ravel()}}
    names = {"fuse": "fuse", "joint_classifier": "classifier"}
    names |= {"rgb_residual": "depth_to_rgb", "depth_residual": "rgb_to_depth"}
    for stream in ("rgb", "depth"):
        params[f"{stream}_trunk"] = convert_vgg(state, f"{stream}.backbone", "vgg16", range(1, 6))
        params[f"{stream}_conv6"] = convert_conv(state, f"{stream}.context")
        names[f"{stream}_classifier"] = f"{stream}_head.classifier"
        names |= {f"{stream}_adapt{i}": f"{stream}_head.adapt.{i}" for i in range(2)}
    for m in range(2, 7):
        layers = {flax_name: f"levels.{m}.{torch_name}" for flax_name, torch_name in names.items()}
        params[f"fuse{m}"] = {
            flax_name: convert_conv(state, name) for flax_name, name in layers.items() if f"{name}.weight" in state
        }
        if m > 2:
            params[f"transition{m}"] = convert_conv(state, f"levels.{m}.transition")
        for head in ("rgb", "depth", "joint"):
            if (key := f"levels.{m}.mix.{head}.weight") in state:
                params[f"{head}_bpdc{m}"] = {"weights": state[key].ravel()}
    return params


def convert_attention(state, name):
    layers = {"theta": "query", "phi": "key", "g": "value", "z": "out"}
    return {flax_name: convert_conv(state, f"{name}.{torch_name}") for flax_name, torch_name in layers.items()}


def convert_synergy(state):
    params = {"root": convert_vgg(state, "shared", "vgg19", (1, 2))}
    for task in ("saliency", "depth"):
        params[f"{task}_trunk"] = convert_vgg(state, f"{task}.encoder", "vgg19", (3, 4, 5))
        decoder = params[f"{task}_decoder"] = {}
        for level in (3, 4, 5):
            decoder[f"fuse{level}"] = convert_conv(state, f"{task}.merge.{level}")
            decoder[f"attention{level}"] = convert_attention(state, f"{task}.attention.{level}")
            branches = {f"pool{2 << i}": convert_conv(state, f"{task}.fam.{level}.branches.{i}") for i in range(3)}
            decoder[f"fam{level}"] = branches | {"merge": convert_conv(state, f"{task}.fam.{level}.out")}
            params[f"{task}_refine{level}"] = convert_attention(state, f"{task}.refine.{level}")
            params[f"initial_{task}_head{level}"] = convert_conv(state, f"{task}.initial_heads.{level}")
            params[f"{task}_head{level}"] = convert_conv(state, f"{task}.final_heads.{level}")
    return params


def convert_discriminator(state):
    params = {f"embed{i}": convert_conv(state, f"inputs.{i}") for i in range(4)}
    return (
        params
        | {f"down{i}": convert_conv(state, f"down.{i}") for i in range(3)}
        | {"classifier": convert_conv(state, "classifier")}
    )


def convert_param_groups(states):
    return {
        "network": convert_synergy(states["net"]),
        "discriminators": {name: convert_discriminator(states[name]) for name in ("ds", "dt")},
    }
