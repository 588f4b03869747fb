"""The inverse of a covariance."""

import numpy as np

from plantmap.core.common.arrays import Floats


def compute_precision(covariance: Floats, ridge: Floats | float) -> Floats:
    """Invert `covariance` plus `ridge` on its diagonal. At 1,000 tags, Cholesky takes a third of `inv`'s time."""
    from scipy.linalg import cholesky, lapack

    factor = cholesky(covariance + np.eye(len(covariance)) * ridge, overwrite_a=True, check_finite=False)
    upper = lapack.dpotri(factor, overwrite_c=True)[0]
    return np.ascontiguousarray(upper + np.triu(upper, 1).T)
