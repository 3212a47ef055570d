"""The exception for invalid input, and functions that format its messages."""

import difflib
import importlib.util
import platform
from collections.abc import Iterable

MAX_CHOICES_WITH_HINT = 12


class SodError(Exception):
    """Invalid input or settings. The message names the cause and the fix; the command line prints it alone."""


class MissingLibraryError(SodError, ImportError):
    """A library that only some commands need is not installed."""


def require_training_library(name: str) -> None:
    """Raises `MissingLibraryError` unless the module `name`, which has no build for the newest Python, is installed."""
    if not importlib.util.find_spec(name):
        raise MissingLibraryError(
            f"Training and datasets need the library {name}, which sod-jax installs only on Python 3.14, as it has no "
            f"build for later ones. This is Python {platform.python_version()}. Use Python 3.14 for them; predict, "
            "export and evaluate --pred --gt work here."
        )


def format_list(items: Iterable[object], limit: int = 8) -> str:
    """Joins names for a message, truncated after `limit`."""
    names = [str(item) for item in items]
    remainder = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + remainder or "nothing"


def make_unknown_name_error(kind: str, name: str, choices: Iterable[str]) -> SodError:
    """Returns the error for a `name` that is not among `choices`."""
    choices = sorted(choices)
    # A dotted key is also near those with the same last part, as its section may be missing.
    nearest = [choice for choice in choices if choice.endswith("." + name.rpartition(".")[2])]
    nearest = difflib.get_close_matches(name, nearest or choices, n=1, cutoff=0 if nearest else 0.6)
    hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
    if not nearest or len(choices) <= MAX_CHOICES_WITH_HINT:
        hint += f" Choose from: {format_list(choices, len(choices))}."
    return SodError(f"Unknown {kind} '{name}'.{hint}")


def reject_unused_arguments(reason: str, **arguments: object) -> None:
    """Raises `SodError` if any of `arguments` is not None."""
    if names := [name for name, value in arguments.items() if value is not None]:
        raise SodError(f"{reason}, so it cannot use {' or '.join(names)}.")
