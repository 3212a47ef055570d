"""Transformers' DINOv2, with NHWC NumPy arrays in and out."""

from pathlib import Path

import torch
from huggingface_hub import try_to_load_from_cache
from transformers import Dinov2Config, Dinov2Model


def compute_block_outputs(model, image, blocks):
    with torch.no_grad():
        states = model.eval()(torch.from_numpy(image).permute(0, 3, 1, 2), output_hidden_states=True).hidden_states
        grid = len(image), image.shape[1] // 14, image.shape[2] // 14, -1
        return [model.layernorm(states[block + 1])[:, 1:].reshape(grid).numpy() for block in blocks]


def run_pretrained(name, revision, features, heads, image, blocks):
    config = Dinov2Config(hidden_size=features, num_attention_heads=heads, image_size=518)
    directory = Path(try_to_load_from_cache(name, "model.safetensors", revision=revision)).parent
    return compute_block_outputs(Dinov2Model.from_pretrained(directory, config=config), image, blocks)


def run_random(directory, features, heads, image, blocks):
    torch.manual_seed(0)
    model = Dinov2Model(Dinov2Config(hidden_size=features, num_attention_heads=heads, image_size=518))
    for value in model.state_dict().values():
        value.add_(0.1 * torch.randn_like(value))
    model.save_pretrained(directory)
    return compute_block_outputs(model, image, blocks)
