"""The limit on pixels that threads hold at once."""

import threading
import time

from sod_jax.runtime.parallel import ordered_map
from sod_jax.runtime.pixel_budget import PixelBudget


def test_the_pixel_budget_bounds_concurrent_images():
    budget, active_sizes, lock = PixelBudget(100), [], threading.Lock()

    def list_concurrent_sizes(size):
        with budget.reserve(size):
            with lock:
                active_sizes.append(size)
                concurrent_sizes = list(active_sizes)
            time.sleep(0.002)
            with lock:
                active_sizes.remove(size)
        return concurrent_sizes

    observed = list(ordered_map(list_concurrent_sizes, [40, 40, 40, 150] * 10, workers=8))
    assert [sizes for sizes in observed if sum(sizes) > 100] == [[150]] * 10


def test_the_pixel_budget_blocks_until_a_request_fits():
    budget, is_granted = PixelBudget(10), threading.Event()

    def reserve_oversized():
        with budget.reserve(11):
            is_granted.set()

    with budget.reserve(4), budget.reserve(6):
        threading.Thread(target=reserve_oversized, daemon=True).start()
        assert not is_granted.wait(0.05)
    assert is_granted.wait(30)
