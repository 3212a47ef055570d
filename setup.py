"""Packaging. `configs/` and `data_builders/` install inside `sod_jax`, the only top-level name."""

import re
from pathlib import Path

from setuptools import find_packages, setup

ROOT = Path(__file__).parent
MAPPED_PACKAGES = {"sod_jax.configs": "configs", "sod_jax.data_builders": "data_builders"}
# Grain and dm-tree, which TFDS needs, have no builds for Python 3.15 yet. Only training and datasets use them.
HAS_TRAINING_LIBRARIES = "python_version < '3.15'"
HAS_ARRAY_RECORD = "sys_platform == 'linux' or (sys_platform == 'darwin' and platform_machine == 'arm64')"

setup(
    name="sod-jax",
    version=re.findall(r'__version__ = "(.+)"', (ROOT / "sod_jax/__init__.py").read_text(encoding="utf-8"))[0],
    description="RGB-D salient object detection in JAX and Flax: PCANet and SynergyNet",
    long_description=(ROOT / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    python_requires=">=3.14",
    packages=[*find_packages(include=["sod_jax", "sod_jax.*"]), *MAPPED_PACKAGES],
    package_dir={"sod_jax": "sod_jax", **MAPPED_PACKAGES},
    package_data={
        "sod_jax": ["py.typed", "*.pyi"],
        "sod_jax.evaluation.report": ["*.jinja", "*.csv"],
        "sod_jax.inference.shipped": ["*.safetensors"],
        "sod_jax.demo": ["sample/*"],
    },
    install_requires=[
        f"array-record>=0.10.0; {HAS_TRAINING_LIBRARIES} and ({HAS_ARRAY_RECORD})",
        "click>=8.5",
        "etils[epath]>=1.15",
        "filelock>=4.7",
        "flatbuffers>=26.12",  # jax.export serialises with it.
        "flax>=0.12.13",
        f"grain>=0.2.19; {HAS_TRAINING_LIBRARIES}",
        "huggingface-hub>=2.9",
        "importlib-resources>=7.1",  # TFDS imports it without declaring it.
        "jax>=0.12.2",
        "jinja2>=3.1",
        "lazy-loader>=0.4",
        "matplotlib>=3.11",
        "ml-collections>=1.1",
        "numpy>=2.6",
        "opencv-python-headless>=5.1",
        "optax>=0.2.9",
        "orbax-checkpoint>=0.12.13",
        "pillow>=13.1",
        "pillow-heif>=1.10",
        "platformdirs>=4.16",
        "psutil>=7.2",
        "safetensors>=0.8.0",
        "scipy>=1.18",
        "tabulate>=0.10.0",
        "tensorboardX>=2.6",
        f"tensorflow-datasets>=4.9.10; {HAS_TRAINING_LIBRARIES}",
        "tqdm>=4.70",
    ],
    extras_require={
        "cuda": ["jax[cuda13]"],
        "cuda12": ["jax[cuda12]"],
        "gcs": ["gcsfs>=2026.12"],
        "hce": ["scikit-image>=0.26"],
        "onnx": ["onnx>=1.24", "onnxruntime>=1.32"],
        "tpu": ["jax[tpu]"],
        "video": ["av>=19.2"],
        "test": [
            "av>=19.2",
            "import-linter>=2.18",
            "ipykernel>=7.4",
            "nbclient>=0.11",
            "onnx>=1.24",
            "onnxruntime>=1.32",
            "pytest>=9.2",
            "pytest-xdist>=3.9",
            "ruff>=0.17.8",
            "scikit-image>=0.26",
            "mypy>=2.5",
        ],
    },
    entry_points={"console_scripts": ["sod-jax = sod_jax.cli:main"]},
)
