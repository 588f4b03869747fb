import os
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module, invalidate_caches

import numba
import numpy as np
import pandas as pd
import pytest

from plantmap.core.common import kernels
from plantmap.core.common.concurrency import map_in_threads
from plantmap.core.common.kernels import Kernel, compile_kernel, interpret_small_job
from tests.support.simulated_plants import add_bias, simulate_plant, train_with_som

HEADER = "from plantmap.core.common.kernels import compile_kernel\n"
CALLER = HEADER + "from callee import OFFSET, scale\n@compile_kernel\ndef run(x):\n    return scale(x) + OFFSET\n"
SMALL_JOB, LARGE_JOB = [np.empty((900, 10))], [np.empty((90_000, 10))]


@pytest.fixture
def import_kernel(tmp_path, monkeypatch):
    """Return a function that rewrites the callee's file alone, and imports the caller as a new process would."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "caller.py").write_text(CALLER)

    def unload_modules():
        for name in ("caller", "callee"):
            sys.modules.pop(name, None)

    def import_again(factor=2, offset=0):
        source = f"OFFSET = {offset}\n@compile_kernel\ndef scale(x):\n    return {factor} * x\n"
        (tmp_path / "callee.py").write_text(HEADER + source)
        unload_modules()
        invalidate_caches()
        return import_module("caller").run

    yield import_again
    unload_modules()


def is_compiled(kernel):
    return bool(kernel._entry_point.signatures)


def test_cache_follows_functions_and_constants_of_other_files(import_kernel):
    assert import_kernel()(10) == 20
    assert import_kernel(factor=3)(10) == 30
    assert import_kernel(factor=3, offset=1)(10) == 31
    unchanged = import_kernel(factor=3, offset=1)
    assert unchanged(10) == 31 and unchanged._entry_point.stats.cache_hits


def test_small_job_is_interpreted_until_the_kernel_is_cached(import_kernel):
    for job, expected in ((SMALL_JOB, False), (LARGE_JOB, True), (SMALL_JOB, True)):
        kernel = import_kernel()
        with interpret_small_job(job):
            assert kernel(10) == 20
        assert is_compiled(kernel) == expected


def test_only_the_threads_of_the_small_job_interpret(import_kernel):
    kernel = import_kernel()
    with interpret_small_job(SMALL_JOB), ThreadPoolExecutor(1) as other_thread:
        assert map_in_threads(kernel, [1, 2]) == [2, 4] and not is_compiled(kernel)
        assert other_thread.submit(kernel, 1).result() == 2 and is_compiled(kernel)


@compile_kernel
def advance_records(records):
    for record in records:
        record["count"] += 1
        record.total += record["count"]


def test_interpreted_records_take_subscripts_and_attributes():
    records = np.array([(1, 0.5), (4, 0.0)], [("count", "i8"), ("total", "f8")])
    advance_records.interpret(records)
    assert records.tolist() == [(2, 2.5), (5, 5.0)]


def test_repeated_small_jobs_end_in_compilation(import_kernel, monkeypatch):
    clock = iter(np.arange(0, 100, 0.4))
    monkeypatch.setattr(kernels, "thread_time", lambda: float(next(clock)))
    compiled = []
    for _ in range(5):
        kernel = import_kernel()
        with interpret_small_job(SMALL_JOB):
            kernel(10)
        compiled.append(is_compiled(kernel))
    assert compiled == [False, False, False, True, True]


def test_kernels_run_without_a_writable_cache_directory(import_kernel, tmp_path, monkeypatch):
    (tmp_path / "__pycache__").touch()  # unlike a permission, a file in the way also stops root
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    for variable in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(variable, os.devnull)
    kernel = import_kernel()
    with interpret_small_job(SMALL_JOB):
        assert kernel(10) == 20
    assert kernel(10) == 20 and kernel._entry_point.stats.cache_path is None


def test_interpreted_kernels_give_the_same_model_and_scores(monkeypatch, tmp_path):
    fault = add_bias(simulate_plant(200, 1), "TI-101", 2).assign(label="bias")
    history = pd.concat([simulate_plant(600, 0).assign(label="normal"), fault])
    history = history.assign(time=pd.date_range("2024", periods=800, freq="30min"))
    frame = add_bias(simulate_plant(500, 2), "TI-104", 3, start=150)
    frame.loc[30:80, "TI-101"] += 2 * frame["TI-101"].std()
    frame = frame.mask(np.random.default_rng(0).random(frame.shape) < 0.02)
    frame.loc[250:300, "TI-106"], frame["TI-107"] = 50.1, frame["TI-107"].round()

    def train_and_score():
        model = train_with_som(history)
        model.save(tmp_path / "model")
        return (tmp_path / "model").read_bytes(), model.score(frame)

    expected_file, expected_scores = train_and_score()
    assert {"normal", "unknown", "shifted", "bias"} <= set(expected_scores["state"])
    monkeypatch.setattr(Kernel, "_prefers_interpreter", lambda kernel, arguments: True)
    with interpret_small_job(SMALL_JOB):
        file, scores = train_and_score()
    pd.testing.assert_frame_equal(scores, expected_scores, check_exact=True)
    assert file == expected_file
