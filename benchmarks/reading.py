"""Time and peak memory of `read_history` beside `pandas.read_csv`, on clean files of the given sizes and forms."""

import argparse
import io
import itertools
import multiprocessing
import re
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from plantmap.core.io.chunks import read_in_chunks
from plantmap.core.io.export import write_csv
from plantmap.core.io.reader import read_history

FORMS = ("wide", "european", "long")
READERS: dict[str, Callable[[Path], int]] = {
    "pandas.read_csv": lambda path: len(
        pd.read_csv(path, **({"sep": ";", "decimal": ","} if path.stem == "european" else {}))
    ),
    "read_history": lambda path: len(read_history(path)),
    "read_in_chunks": lambda path: sum(map(len, read_in_chunks(path))),
}


def write_history_file(path: Path, megabytes: float, tag_count: int) -> None:
    """Write about `megabytes` of `tag_count` tags of about six digits to `path`, whose stem is one of `FORMS`."""
    random = np.random.default_rng(0)
    levels = random.uniform(1, 500, tag_count)
    row_count = max(10, 100_000 // tag_count)
    start = pd.Timestamp("2024-01-13")
    with path.open("wb") as file:
        while file.tell() < megabytes * 1e6:
            times = pd.date_range(start, periods=row_count, freq="s", name="timestamp")
            frame = pd.DataFrame(random.normal(levels, 1, (row_count, tag_count)).round(3), times).add_prefix("TI-")
            if path.stem == "long":
                frame = frame.rename_axis(columns="tag").stack().to_frame("value")
            else:
                frame = frame.assign(label="normal")
            write_csv(frame.reset_index(), buffer := io.BytesIO(), header=not file.tell())
            text = buffer.getvalue()
            if path.stem == "european":  # Semicolons, decimal commas, and the day first.
                text = re.sub(
                    rb"\n(\d+)-(\d+)-(\d+)T", rb"\n\3.\2.\1 ", b"\n" + text.replace(b",", b";").replace(b".", b",")
                )[1:]
            file.write(text)
            start += pd.Timedelta(seconds=row_count)


def measure_reader(reader: str, path: Path) -> tuple[int, float, float, float]:
    """Return the row count, wall seconds, CPU seconds and peak megabytes added when `reader` reads `path`."""
    process = psutil.Process()
    rss_samples = [process.memory_info().rss]
    done = threading.Event()

    def sample_memory() -> None:
        while not done.wait(0.005):
            rss_samples.append(process.memory_info().rss)

    threading.Thread(target=sample_memory, daemon=True).start()
    wall_start, cpu_start = time.perf_counter(), time.process_time()
    rows = READERS[reader](path)
    seconds, cpu_seconds = time.perf_counter() - wall_start, time.process_time() - cpu_start
    done.set()
    return rows, seconds, cpu_seconds, (max(rss_samples) - rss_samples[0]) / 1e6


def measure_in_new_process(reader: str, path: Path) -> tuple[int, float, float, float]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure_reader, reader, path).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=float, nargs="+", default=[100, 1000], metavar="MB")
    parser.add_argument("--forms", choices=FORMS, nargs="+", default=FORMS[:1])
    parser.add_argument("--tags", type=int, default=50)
    parser.add_argument("--repeats", type=int, default=3, help="the fastest is shown")
    arguments = parser.parse_args()
    print("| File | Rows | Reader | Seconds | Against pandas | In CPU time | Peak MB |\n" + "| --- " * 7 + "|")
    with tempfile.TemporaryDirectory() as directory:
        for form, size in itertools.product(arguments.forms, arguments.sizes):
            path = Path(directory) / f"{form}.csv"
            write_history_file(path, size, arguments.tags)
            rounds = [
                {reader: measure_in_new_process(reader, path) for reader in READERS} for _ in range(arguments.repeats)
            ]
            path.unlink()
            best = {reader: min(results[reader] for results in rounds) for reader in READERS}
            for reader, (rows, seconds, cpu_seconds, peak) in best.items():
                _, pandas_seconds, pandas_cpu_seconds, _ = best["pandas.read_csv"]
                ratios = f"{seconds / pandas_seconds:.2f}× | {cpu_seconds / pandas_cpu_seconds:.2f}×"
                print(
                    f"| {size:g} MB, {form} | {rows:,} | {reader} | {seconds:.2f} | {ratios} | {peak:,.0f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
