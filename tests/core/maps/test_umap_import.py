import subprocess
import sys

import numpy as np
import pytest

from plantmap.core.maps.sumap.umap_import import njit_on_first_use


def test_declared_signature_is_compiled_on_first_call_and_enforced():
    halve = njit_on_first_use("f4(f4)")(lambda value: value / 2)
    assert not halve.signatures
    assert halve(0.2) == np.float32(0.1)
    assert len(halve.signatures) == 1
    with pytest.raises(TypeError):
        halve(np.ones(2))


def test_first_caller_can_be_compiled_code():
    halve = njit_on_first_use(["i8(i8)", "f4(f4)"])(lambda value: value / 2)
    assert njit_on_first_use(lambda value: halve(value))(5) == 2


# Importing all of the public umap compiles for a minute, so this runs one of its modules without the package.
ISOLATION_SCRIPT = """
import runpy, sys
from importlib.util import find_spec
from pathlib import Path
import numba, numpy as np
from plantmap.core.maps.sumap.umap_import import import_umap

njit = numba.njit
# The audit hook runs as each module is executed, so it would see a temporary patch too.
observed = set()
sys.addaudithook(lambda event, arguments: event == "exec" and observed.add(numba.njit))
import_umap()
assert observed == {njit}, observed
assert not {"umap", "pynndescent"} & {name.partition(".")[0] for name in sys.modules}

private = sys.modules["_plantmap_umap.utils"].tau_rand_int
assert not private.signatures
private_result = private(np.array([1000, 2000, 3000]))

public = runpy.run_path(str(Path(find_spec("umap").origin).with_name("utils.py")), run_name="__main__")["tau_rand_int"]
assert public.signatures and not public.stats.cache_hits
assert public(np.array([1000, 2000, 3000])) == private_result
"""


@pytest.mark.slow
def test_private_import_leaves_numba_and_public_umap_unchanged(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    result = subprocess.run([sys.executable, "-c", ISOLATION_SCRIPT], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
