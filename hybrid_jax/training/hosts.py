"""Several hosts. Each runs the whole program, and reads and feeds only its own devices' share."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from hybrid_jax.errors import UserError


def alone() -> bool:
    """Whether there is just one host."""
    return jax.process_count() == 1


def leads() -> bool:
    """Whether this is the host that writes."""
    return jax.process_index() == 0


def feeds() -> NDArray[np.bool_]:
    """For each part of a batch, whether its device is this host's."""
    return np.array([device.process_index == jax.process_index() for device in jax.devices()])


def wait_for_all(name: str) -> None:
    """Return once every host has come this far."""
    if not alone():
        from jax.experimental.multihost_utils import sync_global_devices

        sync_global_devices(name)


def share_out(
    function: Callable[[int], Any], count: int, parts: Sequence[int] | NDArray[Any] | None = None
) -> list[Callable[[], Any]]:
    """Have one host compute each of function(0), ..., function(count - 1), and tell the others.

    That is the host that feeds the item's part; by default they take turns. Results must be JSON.
    Each is returned as a function, which raises any `UserError` on all hosts alike.
    """
    if alone():
        return [partial(function, item) for item in range(count)]
    own = feeds()[np.arange(count) % jax.device_count() if parts is None else parts]
    outcomes: dict[int, Any] = {}
    for item in np.flatnonzero(own).tolist():
        try:
            outcomes[item] = {"value": function(item)}
        except UserError as error:
            outcomes[item] = {"error": str(error)}
    told = {item: outcome for each in _tell_all(outcomes) for item, outcome in each.items()}
    return [partial(_result, told[str(item)]) for item in range(count)]


def on_leader(function: Callable[[], Any]) -> Any:
    """Have the host that writes call this. All get its result, or its `UserError`."""
    return share_out(lambda _: function(), 1)[0]()


def _result(outcome: dict[str, Any]) -> Any:
    if "error" in outcome:
        raise UserError(outcome["error"])
    return outcome["value"]


def _tell_all(message: Any) -> list[Any]:
    from jax.experimental.multihost_utils import process_allgather

    text = json.dumps(message).encode()
    longest = int(process_allgather(np.int32(len(text))).max())
    texts = process_allgather(np.frombuffer(text.ljust(longest), np.uint8))
    return [json.loads(row.tobytes()) for row in texts]
