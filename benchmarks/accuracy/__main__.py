"""python -m benchmarks.accuracy [--data DIRECTORY] [--development] [--picture FILE.png]"""

import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import click
import pandas as pd

from benchmarks.accuracy import heading, machines, real_plants, reliability, severity, tep
from benchmarks.accuracy.monitors import (
    Monitor,
    fit_bibmon_pca,
    fit_plantmap,
    fit_shrinkage_lda,
    fit_textbook_pca,
    fit_tuned_classifier,
)

DETECTORS = {"Plantmap": fit_plantmap, "Textbook PCA": fit_textbook_pca, "bibmon PCA": fit_bibmon_pca}
CLASSIFIERS = {"Plantmap": fit_plantmap, "Tuned scikit-learn": fit_tuned_classifier, "Shrunk LDA": fit_shrinkage_lda}
PAPER_DETECTORS = {name: partial(fit_plantmap, detector=name) for name in ("pca", "partitioned", "kpls", "multimode")}


def print_comparison(title: str, monitors: dict[str, Monitor], task: Callable[[Monitor], tep.Results]) -> None:
    table = pd.DataFrame({name: dict(task(monitor)) for name, monitor in monitors.items()})
    print(f"\n{title}\n{table.to_string()}", flush=True)


@click.command()
@click.option(
    "--data",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Directory with skab-valve1/, cranfield/, 3w/ and tep-development.npz. Default: only bibmon's data.",
)
@click.option(
    "--development", is_flag=True, help="Test on the development runs of TEP, not on the standard test files."
)
@click.option("--picture", type=click.Path(path_type=Path), help="Draw the reliability curve into this image file.")
def main(data: Path | None, development: bool, picture: Path | None) -> None:
    """Compare Plantmap's defaults with textbook PCA, bibmon's PCA and scikit-learn classifiers on the same splits."""
    if development and not data:
        raise click.UsageError("--development needs --data.")
    warnings.filterwarnings("ignore", module="bibmon|sklearn")
    pd.set_option("display.max_colwidth", None)
    runs = (
        tep.TestRuns.load_development(data / "tep-development.npz")
        if data and development
        else tep.TestRuns.load_standard()
    )
    print_comparison("TEP, trained on 500 normal rows", DETECTORS, lambda monitor: tep.measure_detection(monitor, runs))
    print_comparison(
        "The same, with the papers' detectors", PAPER_DETECTORS, lambda monitor: tep.measure_detection(monitor, runs)
    )
    print_comparison(
        "TEP, trained on 500 contaminated rows",
        DETECTORS,
        lambda monitor: tep.measure_contaminated_training(monitor, runs),
    )
    print_comparison("TEP, resampled", DETECTORS, lambda monitor: tep.measure_resampled_runs(monitor, runs))
    print_comparison("TEP, taught faults", CLASSIFIERS, lambda monitor: tep.measure_diagnosis(monitor, runs))
    print_comparison("TEP, many taught faults", CLASSIFIERS, lambda monitor: tep.measure_many_states(monitor, runs))
    print_comparison("Petrobras", DETECTORS, real_plants.measure_petrobras)
    if data:
        skab, cranfield = data / "skab-valve1", data / "cranfield"
        print_comparison("SKAB", DETECTORS, lambda monitor: real_plants.measure_skab(monitor, skab))
        print_comparison(
            "Cranfield, leaving one run out",
            DETECTORS,
            lambda monitor: real_plants.measure_cranfield(monitor, cranfield),
        )
        print_comparison("3W wells", DETECTORS, lambda monitor: real_plants.measure_wells(monitor, data / "3w"))
        print_comparison(
            "Taught faults on rigs",
            CLASSIFIERS,
            lambda monitor: real_plants.measure_rig_diagnosis(monitor, skab, cranfield),
        )
    print_comparison(
        "Mild taught faults on simulated machines with changing load", CLASSIFIERS, machines.measure_mild_faults
    )
    for title, task in (
        ("Other sizes and modes", severity.measure_other_sizes),
        ("Map paths", severity.measure_paths),
        ("Heading", heading.measure_heading),
    ):
        print(f"\n{title}\n{pd.Series(dict(task(runs))).to_string()}", flush=True)
    curve = reliability.compute_curve(runs)
    print(f"\nReliability of `confidence` on TEP, 18 and 22 states\n{curve.round(3).to_string()}")
    if picture:
        reliability.draw_curve(curve, picture)


if __name__ == "__main__":
    main()
