"""Process-wide settings. The command line applies them; importing the package never does."""

import os
import platform
import sys
from pathlib import Path

HUGE_PAGE_MODE_PATH = Path("/sys/kernel/mm/transparent_hugepage/enabled")
HUGE_PAGE_TUNABLE = "glibc.malloc.hugetlb"
RESTART_MARKER = "SOD_JAX_RESTARTED"  # Prevents a loop where the dynamic loader strips GLIBC_TUNABLES.


def tune_process() -> None:
    """Caches compiled programs in the sod-jax cache directory, unless JAX already has a compilation cache.

    The commands also enable huge pages for `malloc`, which a running process cannot do. For the same speed on a CPU,
    start Python with `GLIBC_TUNABLES=glibc.malloc.hugetlb=1`.

    Raises:
        SodError: If the cache directory is not writable.
    """
    from sod_jax.runtime.compilation_cache import enable_compilation_cache  # It imports JAX.

    enable_compilation_cache()


def restart_with_huge_pages() -> None:
    """Re-executes the `sod-jax` script with transparent huge pages enabled for `malloc`. Call it first in `main`.

    On a CPU, XLA allocates a program's scratch buffer in every call, and glibc maps and unmaps a block that large.
    Huge pages remove most of the cost of the resulting page faults. Keeping such blocks in the heap with `mallopt`
    is as fast, but makes memory grow: an aligned allocation needs a few bytes more than the block that it freed.

    It returns without effect in any other program, without glibc, if the kernel does not grant huge pages on
    request, or if `GLIBC_TUNABLES` already sets `glibc.malloc.hugetlb`.
    """
    tunables = os.environ.get("GLIBC_TUNABLES", "")
    if (
        Path(getattr(sys.modules["__main__"], "__file__", "")).name == "sod-jax"
        and RESTART_MARKER not in os.environ
        and HUGE_PAGE_TUNABLE not in tunables
        and platform.libc_ver()[0] == "glibc"
        and HUGE_PAGE_MODE_PATH.exists()
        and "[madvise]" in HUGE_PAGE_MODE_PATH.read_text()
    ):
        changes = {"GLIBC_TUNABLES": f"{tunables}:{HUGE_PAGE_TUNABLE}=1".lstrip(":"), RESTART_MARKER: "1"}
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | changes)
