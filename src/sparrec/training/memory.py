"""What the process keeps in memory from one step to the next."""

import ctypes
import os
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def reuse_freed_memory() -> None:
    """By default glibc hands each large tensor back to the system, and a third of a step goes into page faults.

    From here on, the process keeps up to 256 MB of freed blocks. 32 MB is the largest block that glibc will keep.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_MMAP_THRESHOLD, 32 * 2**20)
        libc.mallopt(_TRIM_THRESHOLD, 256 * 2**20)


def keep_few_kernels() -> None:
    """oneDNN, and PyTorch's wrapper of it, each keep a kernel for the last 1,024 shapes. A server's seldom come again.

    It must be called before the first product, as both read their variable once.
    """
    for variable in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(variable, "32")


def release_freed_memory() -> None:
    """Hands freed blocks back to the system, so that one model's leavings do not add to the next one's peak."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
