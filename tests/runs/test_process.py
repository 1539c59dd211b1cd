"""How the command sets up its process, for the machine and the scheduler that it finds."""

import pytest

from hybrid_jax.runs import process


@pytest.mark.parametrize(
    ("cores", "parts", "devices"), [(1, 8, 1), (2, 1, 2), (6, 8, 4), (64, 4, 4), (64, 99, 8)]
)
def test_cpu_devices_follow_the_cores_and_the_batch(cores, parts, devices):
    assert process.cpu_devices(cores, parts) == devices


def test_the_allocator_follows_the_cores_and_the_users_own_settings(monkeypatch):
    monkeypatch.delenv("MALLOC_ARENA_MAX", raising=False)
    few, many = process.malloc_settings(2), process.malloc_settings(32)
    assert len(few) == len(many) + 1
    monkeypatch.setenv("MALLOC_ARENA_MAX", "4")
    assert process.malloc_settings(2) == many


def test_the_first_host_does_not_listen_on_its_own_name():
    assert process.bind_address("node0:7000") == "[::]:7000"
    assert process.bind_address("127.0.0.1:7000") == "127.0.0.1:7000"


@pytest.mark.parametrize(("tasks", "alone"), [("2", True), ("8", False)])
def test_one_process_on_each_node_is_noticed(monkeypatch, tasks, alone):
    monkeypatch.setenv("SLURM_STEP_NUM_NODES", "2")
    monkeypatch.setenv("SLURM_NTASKS", tasks)
    assert process.alone_on_host() == alone
