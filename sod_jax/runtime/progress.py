"""Progress bars for terminals and notebooks."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def make_progress_bar(iterable: Iterable[Any] | None, description: str, total: int | None, **options: Any) -> tqdm:
    """Returns a tqdm bar that is shown on a terminal or in a notebook, and not in a log file.

    A notebook's stderr is no terminal, but it renders carriage returns, so the text bar needs no widget extension.
    """
    is_visible = sys.stderr.isatty() or "ipykernel" in sys.modules
    return tqdm(iterable, description, total, **{"leave": False, "disable": not is_visible, **options})
