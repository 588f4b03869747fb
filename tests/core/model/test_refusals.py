"""Bad input gets one message that names the cause."""

import numpy as np
import pandas as pd
import pytest

from plantmap.core import InputError, train
from tests.support.simulated_plants import simulate_plant, train_with_som

HEALTHY_ROWS = simulate_plant(200, 0)


@pytest.mark.parametrize(
    ("data", "choices", "cause"),
    [
        (HEALTHY_ROWS[:12], {}, "Too few rows.*12"),
        (HEALTHY_ROWS * 0, {}, "constant"),
        (HEALTHY_ROWS * np.nan, {}, "numeric tag|no data"),
        (pd.DataFrame({"note": ["a", "b"] * 50}), {}, "no column of numbers"),
        (HEALTHY_ROWS.assign(label=["normal"] * 197 + ["leak"] * 3), {}, "'leak' has only 3 rows"),
        (HEALTHY_ROWS.assign(label=["fine", "leak"] * 100), {}, "--normal"),
        (HEALTHY_ROWS.assign(cause=["fine"] * 150 + ["leak"] * 50), {"normal": "fine"}, "--label cause"),
        (HEALTHY_ROWS.assign(label=["normal"] * 150 + ["leak"] * 50).sample(frac=1, random_state=0), {}, "shuffled"),
        (HEALTHY_ROWS * 1e-300, {}, "constant"),
        (HEALTHY_ROWS, {"detector": "magic"}, "no detector called 'magic'"),
        (HEALTHY_ROWS, {"speed": 3}, "no setting called 'speed'"),
        (HEALTHY_ROWS, {"false_alarm_rate": 5}, "false_alarm_rate"),
        (HEALTHY_ROWS, {"shutdown": {"tag": "FI-1", "below": 3}}, "FI-1"),
        (HEALTHY_ROWS, {"shutdown": {"tag": "TI-100"}}, "below"),
    ],
)
def test_training_refuses(data, choices, cause):
    with pytest.raises(InputError, match=cause):
        train(data, **choices)


@pytest.mark.parametrize(
    ("label", "choices", "state"), [("0", {}, "normal"), ("NORMAL", {}, "normal"), ("ok", {"normal": "OK"}, "OK")]
)
def test_the_name_of_healthy_rows(label, choices, state):
    assert train_with_som(HEALTHY_ROWS.assign(label=label), **choices).score(HEALTHY_ROWS)["state"].mode()[0] == state
