"""Single-pass standardisation."""

from plantmap.core.common.arrays import Floats
from plantmap.core.common.kernels import compile_kernel

_MAX_Z = 1e6  # standard deviations; keeps every square finite


def standardise_in_place(values: Floats, centre: Floats, gains: Floats) -> Floats:
    """Subtract `centre` from `values` (rows, columns), multiply by `gains` and clip. NaN is preserved."""
    _standardise_rows(values, centre, gains)
    return values


@compile_kernel(allocates=False)
def _standardise_rows(values: Floats, centre: Floats, gains: Floats) -> None:
    assert values.shape[1] == len(centre) == len(gains)
    for row in range(len(values)):
        for column in range(len(centre)):
            z = (values[row, column] - centre[column]) * gains[column]
            values[row, column] = _MAX_Z if z > _MAX_Z else -_MAX_Z if z < -_MAX_Z else z
