"""The numbers that loggers write for "no value"."""

import numpy as np

# Magnitudes. One counts as a reading where the tag really runs near it.
SENTINELS = np.array(
    [999, 999.25, 999.9, 999.99, 6999, 7999, 9999, 9999.9, 9999.99, 32767, 32768, 65535, 99999, 999999, 9999999]
)
