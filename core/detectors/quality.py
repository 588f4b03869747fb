"""The product-quality tags, which some detectors treat as outputs."""

import numpy as np

from plantmap.core.common.arrays import Bools
from plantmap.core.common.errors import InputError
from plantmap.core.preprocessing.feature_block import ReferenceData
from plantmap.core.settings import Settings


def get_quality_mask(normal: ReferenceData, settings: Settings) -> Bools:
    """Return the mask of the tags of `normal` that `settings.quality` names."""
    for tag in settings.quality:
        if tag not in normal.tags:
            raise InputError(f"The quality tag {tag} is not in the history, or never changes in its normal rows.")
    return np.array([tag in settings.quality for tag in normal.tags])
