"""Times `prepare` on the given sources, or else on generated images: many small ones, and over 1,000 MiB.

python -m benchmarks.preparing [SOURCE...]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.timing import SOD_JAX, run
from sod_jax.io.images import encode_png


def time_prepare(source: str, label: str) -> None:
    with tempfile.TemporaryDirectory() as data_dir:
        result = run(SOD_JAX, "prepare", "mine", "--source", source, TFDS_DATA_DIR=data_dir)
        mebibytes = sum(path.stat().st_size for path in Path(data_dir).rglob("*array_record*")) / 2**20
    print(f"{label}: {result.seconds:.1f} s, {result.peak_megabytes:.0f} MB of memory, {mebibytes:.0f} MiB stored")


def time_generated_images(image_count: int, side: int) -> None:
    rng = np.random.default_rng(0)
    mask_content = encode_png(np.tri(side, dtype=np.uint8) * 255)
    with tempfile.TemporaryDirectory() as source:
        for name in ("RGB", "GT"):
            Path(source, name).mkdir()
        for index in range(image_count):
            Path(source, f"RGB/{index}.png").write_bytes(encode_png(rng.integers(0, 256, (side, side, 3), np.uint8)))
            Path(source, f"GT/{index}.png").write_bytes(mask_content)
        time_prepare(source, f"{image_count} images of {side}x{side}")


def main(*sources: str) -> None:
    for source in sources:
        time_prepare(source, source)
    if not sources:
        time_generated_images(10_000, 16)
        time_generated_images(1_600, 512)


if __name__ == "__main__":
    main(*sys.argv[1:])
