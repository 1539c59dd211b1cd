"""Process-wide tuning. Only the command line calls this; importing the package changes nothing."""

import atexit
import gc
import ipaddress
import os
import re
import sys

from hybrid_jax.errors import UserError

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
_MOST_CPU_DEVICES = 8  # each holds all the weights, and repeats the optimiser's update
_MOST_CORES_FOR_ONE_ARENA = 4  # more threads would queue for its lock


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def tune() -> None:
    """Call before JAX is imported. A setting that the user's environment makes is left alone."""
    from hybrid_jax.data.registry import cache_folder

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
    _keep_freed_memory()


def malloc_settings(cores: int) -> dict[int, int]:
    """The arguments of glibc's `mallopt`, without any that the environment has settled."""
    settings = {"mmap_max": (_M_MMAP_MAX, 0), "trim_threshold": (_M_TRIM_THRESHOLD, 2**30)}
    if cores <= _MOST_CORES_FOR_ONE_ARENA:
        settings["arena_max"] = _M_ARENA_MAX, 1
    given = " ".join([*os.environ, os.environ.get("GLIBC_TUNABLES", "")]).lower()
    return dict(x for name, x in settings.items() if not re.search(f"malloc[._]{name}", given))


def _keep_freed_memory() -> None:
    """XLA frees its buffers after each step. Kept by malloc, they need not be faulted in again."""
    import ctypes
    import platform

    if platform.libc_ver()[0] == "glibc":
        for setting in malloc_settings(_cores()).items():
            ctypes.CDLL(None).mallopt(*setting)


def cpu_devices(cores: int, most_parts: int) -> int:
    """How many to make: XLA cannot share a recurrent step between cores, but it can a batch.

    The number is a power of two, so that the parts are equal.
    """
    return 1 << (min(cores, max(most_parts, 2), _MOST_CPU_DEVICES).bit_length() - 1)


def start(most_parts: int = _MOST_CPU_DEVICES) -> None:
    """Make CPU devices for a batch that can be cut into so many parts, and join any other hosts."""
    import jax

    chosen = "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    if not chosen and jax.config.jax_num_cpu_devices < 0:  # type: ignore[attr-defined]
        jax.config.update("jax_num_cpu_devices", cpu_devices(_cores(), most_parts))
    if setting := os.environ.get("HYBRID_JAX_HOSTS"):
        _join_hosts(setting)


def bind_address(coordinator: str) -> str:
    """Where the first host listens. On Debian its own name would mean only loopback."""
    host, port = coordinator.rsplit(":", 1)
    try:
        ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        return coordinator if host == "localhost" else f"[::]:{port}"
    return coordinator


def alone_on_host() -> bool:
    """Whether Slurm or Open MPI has started just one process on this host."""
    tasks, nodes = (os.environ.get(name) for name in ("SLURM_NTASKS", "SLURM_STEP_NUM_NODES"))
    return os.environ.get("OMPI_COMM_WORLD_LOCAL_SIZE") == "1" or (
        tasks is not None and tasks == nodes
    )


def _join_hosts(setting: str) -> None:
    """The setting is `auto` or "coordinator:port,count,number"."""
    found = re.fullmatch(r"(.+:\d+),(\d+),(\d+)", setting)
    if setting != "auto" and not (found and int(found[3]) < int(found[2])):
        raise UserError(f"HYBRID_JAX_HOSTS is {setting!r}, and not auto or like node0:7000,2,0.")
    import jax

    # The collective library chatters on standard output, where only the first host's results go.
    results = os.dup(1)
    os.dup2(2, 1)
    if found:
        # JAX would otherwise notice a scheduler, and give this process one GPU.
        jax.distributed.initialize(
            *(found[1], int(found[2]), int(found[3])),
            coordinator_bind_address=bind_address(found[1]),
            cluster_detection_method="deactivate",
        )
    else:
        jax.distributed.initialize()
        if alone_on_host() and "JAX_LOCAL_DEVICE_IDS" not in os.environ:
            for vendor in "cuda", "rocm":  # JAX has given it one GPU, and it should have them all
                jax.config.update(f"jax_{vendor}_visible_devices", "all")
    from hybrid_jax.training import devices, hosts

    # A first exchange gives up after 30 s, and reading data may leave hosts further apart.
    hosts.wait_for_all("joined")
    devices.fetch(jax.numpy.zeros(devices.count()))
    sys.stdout = open(os.devnull if jax.process_index() else results, "w", encoding="utf-8")  # noqa: SIM115
