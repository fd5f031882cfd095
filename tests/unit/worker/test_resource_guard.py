"""Measuring the pod's memory and disk, and what the measuring costs."""

import itertools
import os
import time
from types import SimpleNamespace

import pytest

from spotwake_trainer.worker.attempt import resource_guard
from spotwake_trainer.worker.process import memory
from spotwake_trainer.worker.saves.instants import watcher
from spotwake_trainer.worker.saves.listing import Tree
from support.offline import worker_config

GIB = 1024**3
V2 = {"memory.max": f"{4 * GIB}\n", "memory.stat": "anon {0}\nfile {2}\nshmem {1}\nanon_thp {2}\n"}
V1 = {
    "memory/memory.limit_in_bytes": f"{4 * GIB}\n",
    "memory/memory.stat": "rss 1\ntotal_cache {2}\ntotal_rss {0}\ntotal_rss_huge {2}\n"
    "total_shmem {1}\n",
}


@pytest.mark.parametrize("files", [V2, V1], ids=["v2", "v1"])
def test_the_pods_own_cgroup_counts_shared_memory_and_not_the_page_cache(
    files, tmp_path, monkeypatch
):
    (tmp_path / "memory").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text.format(2 * GIB, GIB + 1, 9 * GIB))
    monkeypatch.setattr(memory, "CGROUP", tmp_path)
    assert memory.memory_above(3 * GIB, 4 * GIB, tmp_path) == 3 * GIB + 1
    assert memory.memory_above(3 * GIB + 1, 4 * GIB, tmp_path) is None
    # One with another limit is some other cgroup, so the processes are measured instead.
    assert memory.memory_above(3 * GIB, 5 * GIB, tmp_path) is None


def test_the_spare_memory_ends_where_the_command_would_be_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "CGROUP", tmp_path)
    config = SimpleNamespace(memory_mib=4096, shared_memory=tmp_path)

    def use(count):
        for name, text in V2.items():
            (tmp_path / name).write_text(text.format(count, 0, 9 * GIB))

    use(GIB)
    spare = resource_guard.spare_memory(config)
    use(GIB + spare)
    assert not resource_guard.memory_exceeded(config)
    use(GIB + spare + 1)
    assert resource_guard.memory_exceeded(config)


@pytest.fixture
def slow_walks(monkeypatch):
    """Each walk seems to take 0.25 s of CPU time, as one of 50,000 files does."""
    world, cpu, walk = SimpleNamespace(now=1000.0, walks=0), itertools.count(0, 0.25), os.walk

    def counted(folder):
        world.walks += 1
        return walk(folder)

    monkeypatch.setattr(os, "walk", counted)
    monkeypatch.setattr(Tree, "listing", lambda tree: counted(tree.folder) and {})
    monkeypatch.setattr(time, "thread_time", lambda: next(cpu))
    for module in (resource_guard, watcher):
        clock = SimpleNamespace(monotonic=lambda: world.now, thread_time=time.thread_time)
        clock.time = time.time
        monkeypatch.setattr(module, "time", clock)
    return world


def test_many_files_are_walked_seldom_enough_for_3_percent_of_a_core(slow_walks, tmp_path):
    guard = resource_guard.DiskGuard(worker_config(tmp_path))
    saves = watcher.SaveWatcher(Tree(tmp_path, tmp_path), tmp_path / "staging")
    for _ in range(1200):
        slow_walks.now += 0.5
        guard.exceeded()
        saves.look()
    assert 0 < slow_walks.walks * 0.25 / 600 < 0.03


def test_a_disk_that_fills_between_two_walks_is_noticed_at_once(slow_walks, tmp_path, monkeypatch):
    node = SimpleNamespace(used=50 * GIB)
    monkeypatch.setattr(resource_guard.shutil, "disk_usage", lambda _: node)
    guard = resource_guard.DiskGuard(worker_config(tmp_path, disk_mib=129))
    assert guard.exceeded() is None
    node.used += (tmp_path / "big").write_bytes(os.urandom(2 * 1024**2))
    assert "2 MiB of disk" in guard.exceeded().reason


def test_a_disk_far_from_its_limit_is_not_walked_before_it_could_be_full(slow_walks, tmp_path):
    guard = resource_guard.DiskGuard(worker_config(tmp_path, disk_mib=504 * 1024))
    walks = []
    for pause in (0, 99, 2):
        slow_walks.now += pause
        guard.exceeded()
        walks.append(slow_walks.walks)
    assert walks == [1, 1, 2]
