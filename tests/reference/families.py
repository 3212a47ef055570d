"""timm's and Transformers' backbones, with NHWC NumPy arrays in and out."""

from pathlib import Path

import timm
import torch
import torchvision
from huggingface_hub import try_to_load_from_cache
from safetensors.torch import load_file, save_file

HIERA_PREFIX = "vision_encoder.backbone."


def create_hiera(**options):
    from transformers import Sam2HieraDetConfig, Sam2HieraDetModel

    return Sam2HieraDetModel(Sam2HieraDetConfig(**options))  # The default is SAM 2.1 tiny's.


def create_model(name, size=(224, 224), **options):
    """Returns a backbone that has all of its tensors, and its function from images to a list of NCHW maps."""
    if name.startswith("facebook/"):
        model = create_hiera(**options)
        return model, lambda x: [y.permute(0, 3, 1, 2) for y in model(x).intermediate_hidden_states]
    options |= {"img_size": tuple(size)} if "swin" in name else {}
    model = timm.create_model(name.removeprefix("timm/"), **options)
    return model, lambda x: model.forward_intermediates(x, intermediates_only=True)


def randomize(model):
    """Sets every tensor, so that activations stay near 1 and attention is not uniform."""
    torch.manual_seed(0)
    for name, value in model.state_dict().items():
        if name.endswith(("running_var", "gamma")) or (name.endswith("weight") and value.ndim == 1):
            value.uniform_(0.5, 1.0)
        elif name.endswith("weight"):
            value.normal_(0, value[0].numel() ** -0.5)
        elif value.is_floating_point():
            value.normal_(0, 0.3)
    return model.state_dict()


def compute_features(name, weights, image, **options):
    """Returns the maps in float64, and the image's gradient of the sum of their sines."""
    model, forward = create_model(name, image.shape[1:3], **options)
    weights = {key.removeprefix(HIERA_PREFIX): value for key, value in weights.items()}
    if "swin" in name:  # It resizes the position biases for small inputs.
        weights = timm.models.swin_transformer.checkpoint_filter_fn(weights, model)
    model.load_state_dict({key: weights[key] for key in model.state_dict() if key in weights}, strict=False)
    assert all(key.startswith("head") for key in model.state_dict().keys() - weights.keys())
    model.double().eval().requires_grad_(False)
    x = torch.from_numpy(image).double().permute(0, 3, 1, 2).requires_grad_()
    maps = forward(x)
    sum((y / y.detach().std()).sin().sum() for y in maps).backward()
    return [y.detach().permute(0, 2, 3, 1).numpy() for y in maps], x.grad.permute(0, 2, 3, 1).numpy()


def run_random(name, path, images, options):
    """Saves random weights to `path`, and returns `compute_features` of each image."""
    weights = randomize(create_model(name, (384, 384) if name.endswith("384") else (224, 224), **options)[0])
    save_file(weights, path)
    return [compute_features(name, weights, image, **options) for image in images]


def run_pretrained(name, image):
    weights = load_file(try_to_load_from_cache(name, "model.safetensors"))
    return compute_features(name, weights, image)


def get_architecture(name):
    return name.removeprefix("timm/").replace("facebook/sam2.1-", "sam2_").replace("-", "_")


def get_tensor_shapes(name):
    with torch.device("meta"):
        return {key: tuple(x.shape) for key, x in timm.create_model(get_architecture(name)).state_dict().items()}


def describe_tags(name):
    """Returns the default repository, and the channel means and deviations of each tag's repository."""
    architecture = get_architecture(name)
    configs = map(timm.get_pretrained_cfg, timm.list_models(f"{architecture}.*", pretrained=True))
    return timm.get_pretrained_cfg(architecture).hf_hub_id or None, {x.hf_hub_id: (x.mean, x.std) for x in configs}


def run_torchvision(path, image):
    """Saves a random MobileNetV2 as a training script would, and returns its maps at strides 2 to 32."""
    model = torchvision.models.mobilenet_v2().eval()
    torch.save({"epoch": 3, "state_dict": {f"module.{key}": x for key, x in randomize(model).items()}}, path)
    x = torch.from_numpy(image).permute(0, 3, 1, 2)
    return [model.features[: index + 1](x).detach().permute(0, 2, 3, 1).numpy() for index in (1, 3, 6, 13, 17)]


def read_saved(path, make_content):
    """Saves a bfloat16 tensor in the structure that the expression `make_content` gives, and reads the file."""
    from sod_jax.io.weight_files import read_state_dict

    torch.save(eval(make_content, {"x": torch.tensor([1.5, -2], dtype=torch.bfloat16), "Path": Path}), path)
    try:
        return read_state_dict(Path(path))
    except Exception as error:
        return f"{type(error).__name__}: {error}"
