"""python -m benchmarks.speed [--scale]: speed against peer libraries, as ratios in one run."""

import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from timeit import repeat, timeit

import click
import numpy as np
import pandas as pd

from benchmarks import features, scale, som_speed
from plantmap.core import train
from plantmap.core.detectors.pca import MAX_ROWS, VARIANCE_SHARE, fit_charts
from plantmap.core.history.segments import subsample_evenly
from plantmap.core.simulators import tennessee_eastman as tep


def time_best_run(function: Callable[[], object], repeats: int = 3) -> float:
    """Return the minimum wall time in seconds of `repeats` calls of `function`, after one warm-up call."""
    function()
    return min(repeat(function, number=1, repeat=repeats))


def print_comparison(task: str, plantmap_seconds: float, peer_seconds: float, unit: str = "s") -> None:
    factor = {"s": 1, "ms": 1e3, "µs": 1e6}[unit]
    print(
        f"{task:<52}{plantmap_seconds * factor:>10.4g} {unit:<3}"
        f"{peer_seconds * factor:>10.4g} {unit:<3}{peer_seconds / plantmap_seconds:>8.3g}×",
        flush=True,
    )


def compare_with_scikit_learn() -> None:
    from sklearn.decomposition import KernelPCA
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
    from sklearn.metrics.pairwise import laplacian_kernel
    from sklearn.preprocessing import StandardScaler
    from umap import UMAP

    runs = [tep.training_run(fault) for fault in tep.CASES["C"]]
    values, labels = np.vstack([run.values for run in runs]), np.concatenate([run.labels for run in runs])
    test = pd.DataFrame(np.vstack([tep.test_run(fault).values for fault in tep.CASES["C"]]), columns=list(runs[0].tags))

    def train_peer() -> Callable[[np.ndarray], object]:
        scaler = StandardScaler().fit(values)
        z = scaler.transform(values)
        components, discriminant = KernelPCA(100, kernel="precomputed", random_state=0), LinearDiscriminantAnalysis()
        layout = UMAP().fit(discriminant.fit_transform(components.fit_transform(laplacian_kernel(z)), labels))

        def score(rows: np.ndarray) -> object:
            features = components.transform(laplacian_kernel(scaler.transform(rows), z))
            return discriminant.predict(features), layout.transform(discriminant.transform(features))

        return score

    model, peer = train(runs), train_peer()
    print_comparison("Train TEP case C", time_best_run(lambda: train(runs)), time_best_run(train_peer, 1))
    for rows in (test[1000:1200], test):
        plantmap_seconds, peer_seconds = (
            time_best_run(lambda rows=rows: model.score(rows), 5),
            time_best_run(lambda rows=rows: peer(rows.to_numpy()), 1),
        )
        print_comparison(
            f"Score {len(rows):,} rows, per row", plantmap_seconds / len(rows), peer_seconds / len(rows), "µs"
        )
    samples, stream, peer_samples = test[::10].to_dict("records"), model.stream(), test[::300].to_numpy()
    plantmap_seconds = time_best_run(lambda: [stream.step(sample) for sample in samples]) / len(samples)
    print_comparison(
        "One sample",
        plantmap_seconds,
        time_best_run(lambda: [peer(row[None]) for row in peer_samples], 1) / len(peer_samples),
        "ms",
    )


def time_missing_cells() -> None:
    """Time scoring with a tenth of the cells missing at random, against the same rows complete."""
    for tag_count in (50, 200):
        model, rows = train(scale.simulate_history(4000, tag_count)), scale.simulate_history(10_000, tag_count, seed=1)
        incomplete_rows = rows.mask(np.random.default_rng(0).random(rows.shape) < 0.1)
        missing_seconds, complete_seconds = (
            time_best_run(partial(model.score, frame)) / len(frame) for frame in (incomplete_rows, rows)
        )
        print(
            f"{f'Score {tag_count} tags with 10% missing, and with none':<52}{missing_seconds * 1e6:>10.4g} µs "
            f"{complete_seconds * 1e6:>10.4g} µs {missing_seconds / complete_seconds:>8.3g}× as long",
            flush=True,
        )


def compare_with_bibmon() -> None:
    import bibmon

    def fit_peer(frame: pd.DataFrame) -> bibmon.PCA:
        peer = bibmon.PCA()
        peer.fit(frame)
        return peer

    small = tep.training_run(0).to_frame().drop(columns="label").set_index("time")
    for frame in (
        small,
        scale.simulate_history(100_000, 200).set_index(pd.date_range("2020", periods=100_000, freq="min")),
    ):
        size, peer_seconds = f"{len(frame):,} × {frame.shape[1]}", time_best_run(lambda frame=frame: fit_peer(frame), 2)

        def fit_detector(values: np.ndarray = frame.to_numpy()) -> object:  # noqa: B008
            rows = values[
                subsample_evenly(np.arange(len(values)), MAX_ROWS, 5)
            ]  # as the detector samples a long history
            return fit_charts((rows - rows.mean(axis=0)) / rows.std(axis=0), 0.01, VARIANCE_SHARE)

        print_comparison(f"PCA on {size}: the detector alone", time_best_run(fit_detector), peer_seconds, "ms")
        print_comparison(
            "  the whole model, maps and report too",
            time_best_run(lambda f=frame: train(f, detector="pca"), 1),
            peer_seconds,
            "ms",
        )
    peer, stream, samples = fit_peer(small), train(small, detector="pca").stream(), small[:100].to_dict("records")
    peer_seconds = time_best_run(lambda: [peer.predict(small[row : row + 1]) for row in range(100)])
    print_comparison(
        "PCA, one sample, whole result",
        time_best_run(lambda: [stream.step(each) for each in samples]) / 100,
        peer_seconds / 100,
        "ms",
    )


def time_commands() -> None:
    """Time each command with numba's cache filled, and its first run with an empty cache."""
    data = Path(__file__).parents[1] / "data"
    train(data / "reactor-history.csv").score(data / "reactor-shift.csv")  # fills the default cache for the warm runs
    with tempfile.TemporaryDirectory() as directory:
        for arguments in (
            ["--help"],
            ["inspect", data / "reactor-shift.csv"],
            ["score", data / "reactor.plantmap", data / "reactor-shift.csv", "--out", f"{directory}/scores.csv"],
            ["train", data / "reactor-history.csv", "--out", f"{directory}/unit.plantmap"],
        ):
            command = [sys.executable, "-m", "plantmap.app.cli", *arguments]
            run = partial(subprocess.run, command, check=True, capture_output=True)
            # numba's cache is empty, as it is after installing.
            empty_cache = os.environ | {"NUMBA_CACHE_DIR": tempfile.mkdtemp(dir=directory)}
            cold_seconds = timeit(partial(run, env=empty_cache), number=1)
            print(
                f"{'plantmap ' + str(arguments[0]):<52}{time_best_run(run):>10.2f} s{cold_seconds:>12.2f} s at first",
                flush=True,
            )


@click.command()
@click.option(
    "--scale", "at_scale", is_flag=True, help="Also time a million rows and a thousand tags; needs 4 GB of disk."
)
def main(at_scale: bool) -> None:
    warnings.simplefilter("ignore")
    print(f"{'':<52}{'Plantmap':>13}{'Peer':>14}{'Ratio':>10}")
    compare_with_scikit_learn()
    compare_with_bibmon()
    time_missing_cells()
    time_commands()
    print()
    som_speed.main()
    print()
    features.main()
    if at_scale:
        scale.main()


if __name__ == "__main__":
    main()
