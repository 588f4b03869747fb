import os
import subprocess
import sys
import time

import numpy as np
import pytest

from plantmap.core.common.concurrency import run_pipeline


def test_every_stage_sees_the_blocks_in_order_however_long_each_takes():
    delays, seen = np.random.default_rng(0).uniform(0, 0.002, (4, 60)), [[], [], []]

    def build_stage(number):
        def process_block(block):
            time.sleep(delays[number, block])
            seen[number].append(block)
            return block

        return process_block

    def finish(block):
        time.sleep(delays[3, block])
        return -block

    assert run_pipeline(range(60), [*map(build_stage, range(3))], finish) == [-block for block in range(60)]
    assert seen == [list(range(60))] * 3


def test_a_failing_stage_ends_the_job_with_its_error():
    with pytest.raises(ZeroDivisionError):
        run_pipeline(range(-20, 20), [abs, lambda block: 1 / block, abs], abs)


def test_blas_limit_covers_scipy_when_it_is_first_imported_under_another_callers_limit():
    program = """
from threadpoolctl import threadpool_info
from plantmap.core.common.concurrency import limit_blas_threads
with limit_blas_threads(uses_scipy=False), limit_blas_threads():
    import scipy.linalg
    print({pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"})
"""
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "2"}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment, text=True).strip() == "{1}"
