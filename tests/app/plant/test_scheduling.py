import os
import subprocess
import sys
import threading
import time
from functools import partial

import psutil
import pytest

from plantmap.app.plant.common import cpu_affinity, time_slices
from plantmap.app.plant.common.processes import SPAWN_CONTEXT, call_in_process
from plantmap.app.plant.common.time_slices import end_time_slice, run_in_time_slice
from tests.support.plant_fixtures import wait_until


@pytest.fixture
def scheduler(monkeypatch):
    monkeypatch.setattr(time_slices, "_scheduler", time_slices._Scheduler())
    return time_slices._scheduler


def start_task(completed_names, name, is_urgent=False):
    def run_task():
        with run_in_time_slice(is_urgent=is_urgent):
            completed_names.append(name)

    threading.Thread(target=run_task, daemon=True).start()


def test_tasks_run_in_order_of_arrival_after_any_urgent_one(scheduler, monkeypatch):
    monkeypatch.setattr(time_slices, "MAX_SLICE_SECONDS", 60)
    completed_names = []
    with run_in_time_slice():
        for count, name in enumerate(["first", "second", "urgent"], start=1):
            start_task(completed_names, name, is_urgent=name == "urgent")
            wait_until(lambda count=count: len(scheduler._waiters) == count)
        assert completed_names == []
        end_time_slice()
        wait_until(lambda: len(completed_names) == 3)
    assert completed_names == ["urgent", "first", "second"]


def test_a_blocked_task_is_overtaken(scheduler):
    completed_names = []
    with run_in_time_slice():
        start_task(completed_names, "later")
        wait_until(lambda: completed_names == ["later"])


@pytest.mark.skipif(sys.platform != "linux" or os.process_cpu_count() == 1, reason="needs Linux and two processors")
def test_pinning_is_released_regularly_and_spares_child_processes(monkeypatch):
    monkeypatch.setattr(cpu_affinity, "PINNED_SECONDS", 0)
    allowed_cpus, pinning = os.sched_getaffinity(0), cpu_affinity.CpuPinning()
    child = SPAWN_CONTEXT.Process(target=time.sleep, args=(60,), daemon=True)
    pinning.update()
    try:
        assert len(os.sched_getaffinity(0)) == 1
        child.start()
        assert set(psutil.Process(child.pid).cpu_affinity()) == allowed_cpus
        child.kill()
    finally:
        pinning.update()
    assert os.sched_getaffinity(0) == allowed_cpus


@pytest.mark.slow
def test_a_server_has_one_thread_in_every_blas_library():
    script = """
from plantmap.app.plant.common.process_limits import configure_server_scheduling
configure_server_scheduling()
import scipy.linalg, threadpoolctl
print({library["num_threads"] for library in threadpoolctl.threadpool_info()})
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "{1}"


def test_a_child_process_that_dies_raises_child_process_error():
    with pytest.raises(ChildProcessError, match="without a result"):
        call_in_process(partial(os._exit, 1))
