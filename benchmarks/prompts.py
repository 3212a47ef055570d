"""The IoU and the time of boxes and points, beside SAM 2.1 tiny in Transformers, on one object of each image.

python -m benchmarks.prompts IMAGES MASKS --count 200 --models rgb-small sam
"""

import argparse
import collections
import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.prompt_objects import compute_iou, list_objects
from benchmarks.timing import REFERENCE_PYTHON, run

SAM = "facebook/sam2.1-hiera-tiny"

# It returns the masks of one image's prompts, and the seconds that each would take on its own.
type Segmenter = Callable[[np.ndarray, list[dict[str, Any]]], list[tuple[np.ndarray, float]]]


def load_sod_jax(name: str) -> Segmenter:
    import sod_jax

    sod_jax.tune_process()
    model = sod_jax.load(name, dtype="float32")

    def segment(image: np.ndarray, prompt: dict[str, Any]) -> tuple[np.ndarray, float]:
        start_time = time.perf_counter()
        return model.predict(image, **prompt).saliency > 0.5, time.perf_counter() - start_time

    return lambda image, prompts: [segment(image, prompt) for prompt in prompts]


def load_sam() -> Segmenter:
    """A box gives SAM's single mask, and a point the best of its three by SAM's own score, as its authors advise."""
    import torch
    from transformers import Sam2Model, Sam2Processor

    model, processor = Sam2Model.from_pretrained(SAM).eval(), Sam2Processor.from_pretrained(SAM)

    @torch.inference_mode()
    def segment(image: np.ndarray, prompts: list[dict[str, Any]]) -> list[tuple[np.ndarray, float]]:
        start_time, results = time.perf_counter(), []
        encoded = processor(images=image, return_tensors="pt")
        embeddings, sizes = model.get_image_embeddings(encoded["pixel_values"]), encoded["original_sizes"]
        encoding_seconds = time.perf_counter() - start_time
        for prompt in prompts:
            start_time, is_point = time.perf_counter(), "point" in prompt
            arguments = {"input_points": [[[prompt["point"]]]]} if is_point else {"input_boxes": [[prompt["box"]]]}
            inputs = processor(original_sizes=sizes, **arguments, return_tensors="pt")
            output = model(image_embeddings=embeddings, **inputs, multimask_output=is_point)
            [masks] = processor.post_process_masks(output.pred_masks, sizes)
            mask = masks[0, output.iou_scores.argmax()].numpy()
            results.append((mask, encoding_seconds + time.perf_counter() - start_time))
        return results

    return segment


def measure_model(name: str, arguments: argparse.Namespace) -> dict[str, list[tuple[float, float]]]:
    """Returns each object's IoU and seconds, by the kind of prompt."""
    segment, results = load_sam() if name == "sam" else load_sod_jax(name), collections.defaultdict(list)
    objects = list_objects(arguments.images, arguments.masks, arguments.count, arguments.step)
    segment(objects[0].image, list(objects[0].prompts.values()))  # Compiles.
    for image, expected, prompts in objects:
        for kind, (mask, seconds) in zip(prompts, segment(image, list(prompts.values())), strict=True):
            results[kind].append((compute_iou(mask, expected), seconds))
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("images", type=Path)
    parser.add_argument("masks", type=Path)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--step", type=int, default=1, help="Consider every STEP-th image, by name.")
    parser.add_argument("--models", nargs="+", default=["rgb-small", "sam"])
    parser.add_argument("--json", action="store_true", help="Print the first model's results, in this process.")
    arguments = parser.parse_args()
    if arguments.json:
        return print(json.dumps(measure_model(arguments.models[0], arguments)))
    options = (arguments.images, arguments.masks, f"--count={arguments.count}", f"--step={arguments.step}", "--json")
    for name in arguments.models:
        is_sam, command = name == "sam", (REFERENCE_PYTHON, "-m", "benchmarks.prompts", *options, "--models=sam")
        for kind, rows in (run(*command).result if is_sam else measure_model(name, arguments)).items():
            ious, seconds = zip(*rows, strict=True)
            error = statistics.stdev(ious) / len(ious) ** 0.5
            summary = f"IoU {statistics.mean(ious):.3f} +- {error:.3f}, median {statistics.median(ious):.3f}"
            print(f"{name}, {kind}, {len(rows)} objects: {summary}; {statistics.mean(seconds):.2f} s", flush=True)


if __name__ == "__main__":
    main()
