import cv2
import numpy as np
import pytest

from sod_jax.data.synthetic import make_scene
from tests.helpers import save_image


@pytest.fixture(scope="session")
def special_name():
    """A name that is markup in HTML, Markdown, LaTeX and a spreadsheet."""
    return "=<b>50%_$\\x 图é"


@pytest.fixture(scope="session")
def maps(tmp_path_factory, special_name):
    """Two methods on two datasets of 10 images. The second method's maps are blurred JPEG files of half the size."""
    root, rng = tmp_path_factory.mktemp("maps"), np.random.default_rng(0)
    for dataset_index, dataset in enumerate(("NLPR", "mine")):
        for index in range(10):
            mask = make_scene(10 * dataset_index + index)[2]
            stem = str(index) if index else special_name
            save_image(root / f"gt/{dataset}/{stem}.png", mask)
            noisy = np.clip(mask + rng.normal(0, 9 if index else 60, mask.shape), 0, 255).astype(np.uint8)
            save_image(root / f"pred/good/{dataset}/{stem}.png", noisy)
            save_image(root / f"pred/{special_name}/{dataset}/{stem}.jpg", cv2.blur(noisy, (25, 25))[::2, ::2])
    return root
