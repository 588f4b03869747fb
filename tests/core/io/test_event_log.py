"""Event logs as people save them."""

import datetime
from pathlib import Path

import pandas as pd
import pytest

from plantmap.core import InputError
from plantmap.core.history import Question
from plantmap.core.io.event_log import read_event_log

STARTS, ENDS = ["2024-03-02 10:00", "2024-04-13 22:30"], ["2024-03-02 12:00", "2024-04-14 00:30"]
FORMS = {
    "plain": "start,end,failure\n2024-03-02 10:00,2024-03-02 12:00,seal\n2024-04-13 22:30,2024-04-14 00:30,bearing\n",
    "no header": "2024-04-13T22:30,2024-04-14T00:30,bearing\n2024-03-02T10:00,2024-03-02T12:00,seal",
    "titles and footer": "Störungen\nExport;05.05.2024\n\n"
    "Nr;Ende;Beginn;Störung\n1;02.03.2024 12:00;02.03.2024 10:00;seal\n"
    ";;;\n2;14.04.2024 00:30;13.04.2024 22:30;bearing\nTotal;2\n",
    "times of day": "Date\tFrom\tTo\tWhat\n"
    "3/2/2024\t10:00 AM\t12:00 PM\tseal\n4/13/2024\t10:30 PM\t12:30 AM\tbearing\n",
    "duration": "Reported,Failure start,Downtime (h),Cause\n2024-05-01,2024-03-02 10:00,2,seal\n"
    '2024-05-01,2024-04-13 22:30,2.0,"bearing"\n',
    "serial days": "Start,End,Name\n45353.416666667,45353.5,seal\n45395.9375,45396.020833333,bearing\n",
}


def assert_expected_events(events):
    assert [(each.name, each.start, each.end) for each in events] == list(
        zip(["seal", "bearing"], pd.to_datetime(STARTS), pd.to_datetime(ENDS), strict=True)
    )


@pytest.fixture
def read_text(tmp_path):
    def read(text, encoding="utf-8", **options):
        (tmp_path / "log.csv").write_text(text, encoding)
        return read_event_log(tmp_path / "log.csv", **options)

    return read


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_events(read_text, form, encoding):
    assert_expected_events(read_text(FORMS[form], encoding))


def test_workbook_and_frame():
    frame = pd.DataFrame({"start": pd.to_datetime(STARTS), "end": pd.to_datetime(ENDS), "name": ["seal", "bearing"]})
    assert_expected_events(read_event_log(frame))
    # A sheet of notes, then one with a title and with the date and the time of day in separate columns.
    assert_expected_events(read_event_log(Path(__file__).with_name("event_log.xlsx")))


def test_a_date_alone_is_the_whole_day_and_a_time_is_an_instant(read_text):
    day, instant = read_text("2024-03-02\n2024-03-05 00:00\n")
    assert (day.start.date(), day.end.date(), day.end.hour) == (datetime.date(2024, 3, 2),) * 2 + (23,)
    assert instant.start == instant.end


def test_an_ambiguous_date_is_a_question(read_text):
    with pytest.raises(Question, match="day first or month first"):
        read_text("date\n02/03/2024\n")
    assert read_text("date\n02/03/2024\n", date_order="month")[0].start.month == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("seal,bearing\nhigh,low\n", "no column of dates"),
        ("start,name\n2024-03-02,seal\nlast spring,bearing\n", "Row 3 has the time 'last spring'"),
        ("start,name,who\n2024-03-02,seal,Ann\nsoon,wear,Bo\n2024-03-09,leak,Cy\n", "Row 3 has the time 'soon'"),
        ("start\n2024-03-02\n2024-13-45\n", "Row 3"),
        ("start,end\n2024-03-02,2024-03-01\n", "Row 2 ends at 2024-03-01, before its start"),
        ("time\n" + "2024-03-02\n" * 1001, "limit is 1,000"),
    ],
    ids=range(7),
)
def test_an_invalid_log_names_the_cause(read_text, text, message):
    with pytest.raises(InputError, match=message):
        read_text(text)
