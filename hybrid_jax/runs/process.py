"""Process-wide tuning. Only the command line calls this; importing the package changes nothing."""

import atexit
import ctypes
import gc
import os
import platform
import re
import sys

from hybrid_jax.data.registry import cache_folder
from hybrid_jax.errors import UserError

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def tune() -> None:
    """Call before JAX is imported. A setting that the user's environment makes is left alone."""
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    # Recurrent steps are too small for XLA to share between cores, but half a batch each is not.
    if "xla_force_host_platform_device_count" not in os.environ.get("XLA_FLAGS", ""):
        os.environ.setdefault("JAX_NUM_CPU_DEVICES", str(min(cores, 2)))
    # Imports and corpora are millions of objects that stay, which the collector would walk again
    # and again, and once more on the way out.
    gc.set_threshold(500_000)
    atexit.register(gc.freeze)
    # Or the thread that feeds the devices waits on the one that reads.
    sys.setswitchinterval(0.0005)

    cache = cache_folder() / "compiled"
    if os.access(next(folder for folder in (cache, *cache.parents) if folder.exists()), os.W_OK):
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache))
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")

    if platform.libc_ver()[0] == "glibc":
        # XLA frees its buffers after each step. Kept by malloc, they need not be faulted in again.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 2**30)
        mallopt(_M_ARENA_MAX, 1)


def join_hosts() -> None:
    """Join the other hosts, if HYBRID_JAX_HOSTS is `auto` or "coordinator:port,count,number"."""
    if not (setting := os.environ.get("HYBRID_JAX_HOSTS")):
        return
    found = re.fullmatch(r"(.+:\d+),(\d+),(\d+)", setting)
    if setting != "auto" and not (found and int(found[3]) < int(found[2])):
        raise UserError(f"HYBRID_JAX_HOSTS is {setting!r}, and not auto or like node0:7000,2,0.")
    import jax

    # The collective library chatters on standard output, where only the first host's results go.
    results = os.dup(1)
    os.dup2(2, 1)
    if found:
        address, count, number = found[1], int(found[2]), int(found[3])
        jax.distributed.initialize(address, count, number, coordinator_bind_address=address)
    else:
        jax.distributed.initialize()
    from hybrid_jax.training import devices, hosts

    # A first exchange gives up after 30 s, and reading data may leave hosts further apart.
    hosts.wait_for_all("joined")
    devices.fetch(jax.numpy.zeros(devices.count()))
    sys.stdout = open(os.devnull if jax.process_index() else results, "w", encoding="utf-8")  # noqa: SIM115
