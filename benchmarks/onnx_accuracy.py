"""Compares a model's float32 and int8 ONNX exports: file size, difference from `predict`, and S-measure.

python -m benchmarks.onnx_accuracy rgb-small DUTS-TR/DUTS-TR-Image DUTS-TR/DUTS-TR-Mask --count 200
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image

import sod_jax
from sod_jax import metrics
from sod_jax.io.images import resize


def read_image(path: Path, mode: str) -> np.ndarray:
    with Image.open(path) as image:
        return np.asarray(image.convert(mode))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="A model that takes RGB alone.")
    parser.add_argument("image_directory", type=Path)
    parser.add_argument("mask_directory", type=Path, help="It has one PNG for each image, with the same stem.")
    parser.add_argument("--count", type=int, default=200, help="How many images to score, in sorted order.")
    options = parser.parse_args()

    predictor, paths = (
        sod_jax.load(options.model, dtype="float32"),
        sorted(options.image_directory.iterdir())[: options.count],
    )
    inputs = [predictor.preprocessing.crop_and_resize(read_image(path, "RGB")) for path in paths]
    masks = [read_image(options.mask_directory / f"{path.stem}.png", "L") > 128 for path in paths]
    expected = np.stack([prediction.saliency for prediction in predictor.predict_batch(inputs[:3])])
    print("| format | MB | largest difference from predict, 3 images | S |\n|---|---|---|---|")
    for format_name in ("onnx", "onnx-int8"):
        with tempfile.TemporaryDirectory() as directory:
            content = sod_jax.export(options.model, Path(directory, "model.onnx"), format=format_name).read_bytes()
        session_options = onnxruntime.SessionOptions()
        session_options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # Scoring shares the cores.
        session = onnxruntime.InferenceSession(content, session_options)
        maps = [session.run(["saliency"], {"image": image[None]})[0][0] for image in inputs]
        scores = [metrics.score(resize(x, mask.shape).clip(0, 1), mask) for x, mask in zip(maps, masks, strict=True)]
        difference, s_measure = np.abs(maps[:3] - expected).max(), np.mean([score["s_measure"] for score in scores])
        print(f"| {format_name} | {len(content) / 1e6:.1f} | {difference:.1e} | {s_measure:.4f} |", flush=True)


if __name__ == "__main__":
    main()
