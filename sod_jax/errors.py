"""The exception for invalid input, and functions that format its messages."""

import difflib
from collections.abc import Iterable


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
    close_matches = difflib.get_close_matches(name, choices, n=1)
    hint = f" Did you mean '{close_matches[0]}'?" if close_matches else ""
    return SodError(f"Unknown {kind} '{name}'.{hint} Choose from: {format_list(choices, 40)}.")
