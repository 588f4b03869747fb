import numpy as np
import pytest

from plantmap.core import read_history
from plantmap.core.diagnosis.heading import estimate_heading
from tests.support.simulated_plants import add_bias, simulate_plant, train_with_som

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def model():
    faults = [
        add_bias(simulate_plant(400, seed), tag, 0.5).assign(label=tag) for seed, tag in ((1, "TI-101"), (2, "TI-104"))
    ]
    return train_with_som([simulate_plant(1500, 0), *faults])


def test_the_interval_holds_the_time_to_the_taught_size(model):
    rows = add_bias(simulate_plant(4000, 3), "TI-104", np.arange(4000) / 10_000)  # the taught size at row 5,000
    for end in (3000, 4000):
        heading = estimate_heading(model, read_history(rows[:end]))
        assert (heading.fault, heading.is_over_limit) == ("TI-104", True)
        assert heading.min_rows <= 5000 - end <= heading.max_rows < 3 * (5000 - end)


def test_the_limit_is_forecast_before_the_alarm(model):
    forecasts = []
    for seed in range(3, 9):
        rows = add_bias(simulate_plant(3000, seed), "TI-104", np.arange(3000) / 16_000)
        limit_row = (model.score(rows)["abnormal"].astype(float).rolling(101, center=True).mean() > 0.5).idxmax()
        for end in range(limit_row - 300, limit_row, 50):
            if (heading := estimate_heading(model, read_history(rows[:end]))) and not heading.is_over_limit:
                forecasts.append(heading.min_rows <= limit_row - end <= heading.max_rows)
    assert len(forecasts) >= 3
    assert np.mean(forecasts) > 0.6


@pytest.mark.parametrize("sizes", [0, 0.3, np.linspace(0.4, 0, 1000)], ids=["normal", "constant", "receding"])
def test_there_is_no_heading_without_a_rising_trend(model, sizes):
    assert estimate_heading(model, read_history(add_bias(simulate_plant(1000, 3), "TI-104", sizes))) is None
