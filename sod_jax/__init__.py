"""RGB-D salient object detection in JAX and Flax. `__version__` is the release's number."""

import lazy_loader

__version__ = "0.6.0"

# `__init__.pyi` lists the public names. Each module is imported on first use, so that `--help` is quick and
# prediction loads no training library.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
