import pytest

from plantmap.app.figures.style import format_ratio, shorten_names
from plantmap.app.web.pages.live.map_panel import format_heading
from plantmap.core.diagnosis.heading import Heading


def test_long_names_that_differ_in_the_middle_stay_distinct():
    names = [f"Site.Area1.Reactor.{part}.Temperature.Value" for part in ("TI101", "TI102", "PI7")] + ["short"]
    shortened = shorten_names(names)
    assert all(part in name for part, name in zip(("TI101", "TI102", "PI7", "short"), shortened, strict=True))
    assert max(map(len, shortened)) <= 18


def test_ratios_have_no_exponent():
    assert [format_ratio(ratio) for ratio in (0.00001, 0.456, 9.96, 123.4, 25_000)] == [
        "0",
        "0.46",
        "10",
        "123",
        "25,000",
    ]


@pytest.mark.parametrize(
    ("rows", "period", "interval"),
    [((190, 290), 60, "in 3 to 5 h"), ((0, 400), 0.6, "within 4 min"), ((20, 50), None, "in 20 to 50 samples")],
)
def test_the_heading_is_rounded_outwards(rows, period, interval):
    sentence = format_heading(Heading("fouling", False, *rows), period)
    assert sentence == f"Heading towards fouling; at this rate the limit is reached {interval}"
