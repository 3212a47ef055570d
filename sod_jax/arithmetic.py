"""Integer arithmetic that the standard library lacks."""


def ceil_div(numerator: int, denominator: int) -> int:
    """Returns `numerator / denominator`, rounded up."""
    return -(-numerator // denominator)
