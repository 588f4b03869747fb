"""Kills a loaded server repeatedly, then checks that nothing acknowledged was lost or doubled.

python -m benchmarks.crashes [KILLS]
"""

import sys
import tempfile
from pathlib import Path

from testkit.kill_test import run_kill_test

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        totals = run_kill_test(Path(directory), int(sys.argv[1]) if len(sys.argv) > 1 else 100)
    print(", ".join(f"{count:,} {name}" for name, count in totals.items()) + ": none lost or doubled, all as offline.")
