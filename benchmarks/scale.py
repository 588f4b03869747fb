"""python -m benchmarks.scale: time and peak memory of the command line on long and wide histories."""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from scipy.signal import lfilter

from plantmap.core.detectors import DETECTORS
from plantmap.core.io.export import write_csv


def simulate_history(rows: int, tags: int, seed: int = 0) -> pd.DataFrame:
    """Return a (`rows`, `tags`) frame of noisy linear mixtures of 12 autoregressive sources."""
    mixing, random = np.random.default_rng(tags).normal(size=(12, tags)), np.random.default_rng((seed, 1))
    sources = lfilter([0.3], [1, -0.95], random.normal(size=(rows, 12)), axis=0)
    values = (100 + sources @ mixing + 0.3 * random.normal(size=(rows, tags))).round(4)
    return pd.DataFrame(values, columns=[f"TAG-{tag}" for tag in range(tags)])


def write_history(path: Path, rows: int, tags: int) -> Path:
    """Write a labelled CSV of `rows` by `tags` to `path`. Three faults occupy the last 3% of the rows."""
    times = pd.date_range("2020", periods=rows, freq="min")
    with path.open("wb") as file:
        for start in range(0, rows, 50_000):
            frame = simulate_history(min(50_000, rows - start), tags, seed=start)
            fault = np.maximum((start + np.arange(len(frame))) * 100 // rows - 96, 0)
            for number in (1, 2, 3):
                frame.loc[fault == number, f"TAG-{number}"] += 3
            frame.insert(0, "time", times[start : start + len(frame)])
            write_csv(frame.assign(label=np.array(["normal", "one", "two", "three"])[fault]), file, header=not start)
    return path


def write_raw_export(path: Path, values_per_tag: int, tags: int) -> Path:
    """Write a long CSV to `path`: `values_per_tag` values of each of `tags`, about a minute apart and unaligned."""
    events = simulate_history(values_per_tag, tags).melt(var_name="tag", ignore_index=False)
    milliseconds = 60_000 * events.index + np.random.default_rng(0).integers(0, 50_000, len(events))
    with path.open("wb") as file:
        write_csv(events.assign(time=pd.to_datetime(milliseconds, unit="ms", origin="2020")), file)
    return path


def measure_command(task: str, *arguments: object) -> None:
    """Run `plantmap` with `arguments`, and print its wall time and peak memory as the row `task`."""
    start, peak = time.perf_counter(), 0
    process = psutil.Popen([sys.executable, "-m", "plantmap.app.cli", *map(str, arguments)], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, process.memory_info().rss)
        time.sleep(0.02)
    outcome = "FAILED" if process.returncode else ""
    print(f"{task:<52}{time.perf_counter() - start:>10.1f} s{peak / 1e9:>10.2f} GB {outcome}", flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        model, scores = Path(name, "unit.plantmap"), Path(name, "scores.csv")
        for rows, tags in ((100_000, 200), (1_000_000, 200), (20_000, 1000)):
            file = write_history(Path(name, "history.csv"), rows, tags)
            print(f"\n{rows:,} rows × {tags:,} tags, {file.stat().st_size / 1e6:,.0f} MB of CSV")
            for detector in DETECTORS if rows == 100_000 else ["dynamic"]:
                measure_command(f"  train, {detector}", "train", file, "--out", model, "--detector", detector)
                measure_command(f"  score, {detector}", "score", model, file, "--out", scores)
        file = write_raw_export(file, 20_000, 200)
        print(f"\nA raw export of 20,000 values × 200 tags, {file.stat().st_size / 1e6:,.0f} MB of CSV")
        measure_command("  train", "train", file, "--out", model)
        measure_command("  score", "score", model, file, "--out", scores)


if __name__ == "__main__":
    main()
