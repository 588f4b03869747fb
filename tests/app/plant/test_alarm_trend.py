import pytest

from plantmap.app.plant.alarms.cases import classify_trend


@pytest.mark.parametrize(
    ("indices", "expected"),
    [
        ([0.5] * 17 + [88] * 13, "rising"),
        ([0.5] * 17 + [88] * 10 + [0.5] * 3, "falling"),
        ([88] * 30, "steady"),
        ([88] * 29 + [None], None),
    ],
)
def test_the_trend_follows_the_end_of_the_index(indices, expected):
    assert classify_trend(indices) == expected
