"""A predictor without a network, for tests of what surrounds the network."""

import types

import cv2
import numpy as np

from sod_jax.data.preprocess import Preprocessing
from sod_jax.inference.predictor import Predictor

RED, BLUE = (220, 40, 30), (30, 90, 200)


class RednessRunner:
    """Finds red regions, with an outline as blurred as a network's. `noise` is added to each image's logits."""

    batch_size, attention_outputs = 4, ()

    def __init__(self, inputs, noise):
        targets = {"saliency": "mask", "depth": "depth"}
        self.module = types.SimpleNamespace(inputs=inputs, outputs=tuple(targets), targets=targets)
        self.noise, self.rng = noise, np.random.default_rng(0)

    def run(self, examples, outputs=("saliency",), *, skip_kernel_cache=False):
        for tag, inputs in examples:
            image = inputs["image"].astype(np.float32)
            logit = cv2.GaussianBlur(np.clip((image[..., 0] - image[..., 2] - 10) / 20, -8, 8), (0, 0), 1.5)
            logit += np.float32(self.noise * self.rng.normal())
            yield tag, dict.fromkeys(outputs, logit)


class RednessPredictor(Predictor):
    def __init__(self, depth_input=None, size=64, noise=0.0):
        self.preprocessing = Preprocessing.create(size, depth=depth_input)
        self.runner = RednessRunner(tuple(self.preprocessing.encodings), noise)


def draw_boxes(*boxes, height=96, width=128):
    """Returns red rectangles (left, top, right, bottom) on blue."""
    image = np.full((height, width, 3), BLUE, np.uint8)
    for left, top, right, bottom in boxes:
        image[top:bottom, left:right] = RED
    return image


def list_outputs(directory):
    return sorted(path.relative_to(directory).as_posix() for path in directory.rglob("[!.]*") if path.is_file())
