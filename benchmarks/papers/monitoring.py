"""Shared by the detector papers' experiments: preprocessing, sensor biases, baselines and table output."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from plantmap.core.common.arrays import Bools, Floats
from plantmap.core.detectors.components import PcaControlCharts, PrincipalComponents, compute_moments
from plantmap.core.detectors.limits import compute_box_limit, compute_out_of_fold
from plantmap.core.detectors.partitioned import PLANT_SHARE, compute_theoretical_limits
from plantmap.core.preprocessing.feature_block import FeatureBlock

FALSE_ALARM_RATE = 0.01
SEEDS = range(5)
CONTINUOUS_TEP_TAGS = np.r_[:22, 41:52]  # the papers leave out the analysers

Table = Mapping[str, Sequence[float]]


def fit_standardiser(training: Floats) -> Callable[[Floats], Floats]:
    mean, scale = training.mean(axis=0), training.std(axis=0, ddof=1)
    return lambda values: (values - mean) / scale


def to_feature_block(z: Floats) -> FeatureBlock:
    """Wrap `z` as one run without missing values, for detectors that read only the standardised values."""
    unused = np.zeros_like(z)
    return FeatureBlock(z, unused.astype(bool), np.arange(len(z)) == 0, unused, unused, unused, unused[:, 0])


def generate_biased_rows(z: Floats, sizes: Floats) -> Iterator[tuple[int, Floats]]:
    """Yield each tag index with `z` biased by plus, then minus, that tag's entry in `sizes`."""
    for tag, bias in enumerate(np.diag(sizes)):
        yield tag, z + bias
        yield tag, z - bias


def fit_textbook_pca(z: Floats, share: float = PLANT_SHARE, rate: float = FALSE_ALARM_RATE) -> PcaControlCharts:
    components = PrincipalComponents.from_covariance(*compute_moments(z), share)
    return PcaControlCharts(components, compute_theoretical_limits(components, len(z), rate))


def fit_held_out_pca(z: Floats, max_count: int) -> PcaControlCharts:
    """Fit PCA with at most `max_count` components, and control limits from held-out blocks of time."""
    components = PrincipalComponents.from_covariance(*compute_moments(z), 1.0, max_count)
    held_out = compute_out_of_fold(
        len(z),
        lambda training_rows, held_out_rows: components.refit(*compute_moments(z[training_rows])).compute_statistics(
            z[held_out_rows]
        ),
    )
    return PcaControlCharts(components, np.maximum(compute_box_limit(held_out, FALSE_ALARM_RATE), 1e-12))


def fit_mahalanobis(z: Floats) -> PcaControlCharts:
    return fit_held_out_pca(z, max_count=z.shape[1])


def exceeds_limits(charts: PcaControlCharts, z: Floats) -> Bools:
    return (charts.components.compute_statistics(z) > charts.limits).any(axis=-1)


def compute_percentage(flags: Bools | Sequence[bool] | Sequence[Bools]) -> float:
    return 100 * float(np.mean(flags))


def print_table(title: str, columns: Sequence[str], runs: Sequence[Table]) -> None:
    """Print the mean over `runs` as a Markdown table with `title` and `columns`."""
    print(f"\n{title}\n\n| | {' | '.join(columns)} |\n|{' --- |' * (len(columns) + 1)}")
    for name in runs[0]:
        means = np.mean([run[name] for run in runs], axis=0)
        cells = (f"{mean:.1f}" for mean in means)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
