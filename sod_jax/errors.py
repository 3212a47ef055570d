"""The exception for invalid input, and functions that format its messages."""

import difflib
from collections.abc import Iterable

MAX_CHOICES_WITH_HINT = 12


class SodError(Exception):
    """Invalid input or settings. The message names the cause and the fix; the command line prints it alone."""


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
