"""Roles and layouts that are inferred from a table's structure, and the options that override them."""

import bz2
import gzip
import lzma
import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from plantmap.core.common.errors import InputError
from plantmap.core.history import Question, limits
from plantmap.core.io.parsing import delimited
from plantmap.core.io.preview import preview_file
from plantmap.core.io.reader import read_history

TAGS, LEVELS = ("Kiln", "Draft", "Fan"), (300, 40, 90)


def format_time(seconds):
    return str(pd.Timestamp("2024-05-14 08:00") + pd.Timedelta(seconds=seconds))


def build_csv(header, format_row, rows=range(24)):
    """`format_row` takes the row index, a timestamp and a noise value below 1."""
    return header + "\n" + "".join(format_row(row, format_time(60 * row), row * 7 % 11 / 16) + "\n" for row in rows)


def build_wide_csv(header="time,A,B", rows=range(24)):
    cells = {"A": lambda row: row + 0.5, "B": lambda row: 100 - row}
    return build_csv(
        header,
        lambda row, time, _: ",".join(str(cells.get(name, lambda _: time)(row)) for name in header.split(",")),
        rows,
    )


AMBIGUOUS_LONG = build_csv("Wann,Quelle,Betrag", lambda row, time, noise: f"{time},{TAGS[row % 3]},{noise}")
EXPECTED_TAGS = {
    "staggered long": (
        build_csv("Wann,Quelle,Betrag", lambda row, time, noise: f"{time},{TAGS[row % 3]},{LEVELS[row % 3] + noise}"),
        TAGS,
    ),
    "long in blocks": (
        build_csv(
            "Wann,Quelle,Betrag",
            lambda row, _, noise: f"{format_time(row % 8 * 3 + row // 8)},{TAGS[row // 8]},{noise}",
        ),
        TAGS,
    ),
    "numeric tag ids": (
        build_csv("time,kanal,value", lambda row, time, noise: f"{time},{row % 3 + 1},{LEVELS[row % 3] + noise}"),
        ("1", "2", "3"),
    ),
    "two name columns": (
        build_csv(
            "time,werk,art,value",
            lambda row, _, noise: f"{format_time(row // 4)},W{row // 2 % 2},{TAGS[row % 2]},{noise}",
        ),
        ("W0.Kiln", "W0.Draft", "W1.Kiln", "W1.Draft"),
    ),
    "several values per machine": (
        build_csv(
            "time,turbine_id,P,T", lambda row, _, noise: f"{format_time(row // 2)},{row % 2 + 1},{noise},{row / 2}"
        ),
        ("1.P", "2.P", "1.T", "2.T"),
    ),
    "numeric tag ids at one level": (
        build_csv("Aika,Kanava,Arvo", lambda row, _, noise: f"{format_time(row // 3)},{row % 3 + 1},{noise}"),
        ("1", "2", "3"),
    ),
    "unit, description and row key beside the name": (
        build_csv(
            "Aika,Yksikkö,Kuvaus,Piste,Arvo,Rivi",
            lambda row, _, noise: (
                f"{format_time(row // 3)},{('bar', 'kW')[row % 3 > 0]},Line {row % 3},{TAGS[row % 3]},{noise},{row}"
            ),
        ),
        TAGS,
    ),
    "elapsed time under any heading": (
        build_csv("Aika (s),Piste,Arvo", lambda row, _, noise: f"{row // 3},{TAGS[row % 3]},{noise}"),
        TAGS,
    ),
    "status that resembles a unit": (
        build_csv("Aika,Piste,Arvo", lambda row, _, noise: f"{format_time(row // 3)},{TAGS[row % 3]},{noise or 'N/A'}"),
        TAGS,
    ),
    "hour meter": (
        build_csv("time,A,Hours", lambda row, time, noise: f"{time},{noise},{900 + row / 60}"),
        ("A", "Hours"),
    ),
    "elapsed hours": (build_csv("time,A,Hours", lambda row, time, noise: f"{time},{noise},{row / 60}"), ("A",)),
    "constant Valid": (
        build_csv("time,A,B,Valid", lambda row, time, noise: f"{time},{noise},{row},1"),
        ("A", "B", "Valid"),
    ),
    "batch that restarts the time": (
        build_csv("Erä,t [min],A,B", lambda row, _, noise: f"{7 + row // 8},{row % 8},{noise},{noise}"),
        ("A", "B"),
    ),
    "pump status beside OPC status": (
        build_csv("time,A,A Status,P,P Status", lambda row, time, noise: f"{time},{noise},192,{noise},{int(row > 20)}"),
        ("A", "P", "P Status"),
    ),
    "on/off state": (
        build_csv(
            "time,pump,flow",
            lambda row, time, noise: f"{time},{'On' if row % 6 < 3 else 'Off'},{noise + 50 * (row % 6 < 3)}",
        ),
        ("flow",),
    ),
    "titled blocks": (
        "".join(
            f"Tag: {tag}\n" + build_csv("Time,Value", lambda row, time, noise, tag=tag: f"{time},{noise + ord(tag[0])}")
            for tag in TAGS
        ),
        TAGS,
    ),
    "time of maximum": (
        build_csv(
            "Timestamp,Max,TimeOfMax,Avg", lambda row, time, noise: f"{time},{noise},{format_time(60 * row - 9)},3"
        ),
        ("Max", "Avg"),
    ),
    "pump status": (
        build_csv("time,P1,P1 Status", lambda row, time, noise: f"{time},{noise},{int(row > 20)}"),
        ("P1", "P1 Status"),
    ),
    "row key": (
        build_csv("pk,time,src,x", lambda row, _, noise: f"{2 * row},{format_time(row // 3)},{TAGS[row % 3]},{noise}"),
        TAGS,
    ),
    "laboratory sample numbers": (
        build_csv(
            "Sample ID,Sampled,Analyte,Result",
            lambda row, _, noise: f"S-{row // 3},{format_time(row // 3)},{TAGS[row % 3]},{noise}",
        ),
        TAGS,
    ),
    "recipe step": (build_csv("time,A,Step", lambda row, time, noise: f"{time},{noise},{row // 6}"), ("A", "Step")),
    "operating mode": (
        build_csv("time,Mode,A", lambda row, time, noise: f"{time},{'HC'[row // 12]}1,{row // 12 * 50 + noise}"),
        ("A",),
    ),
    "set point of 192": (
        build_csv("time,A,A SP,B", lambda row, time, noise: f"{time},{noise},192,{row}"),
        ("A", "A SP", "B"),
    ),
    "lone set point of 192": (build_csv("time,A,SP", lambda row, time, noise: f"{time},{noise},192"), ("A", "SP")),
    "set point of 2000": (
        build_csv("SP,stage,A", lambda row, _, noise: f"2000,{1 + row // 8},{noise}"),
        ("SP", "stage", "A"),
    ),
    "set point beside each tag": (
        build_csv("time,A,A SP,B,B SP", lambda row, time, noise: f"{time},{noise},{80 + row // 22},{noise},5"),
        ("A", "A SP", "B", "B SP"),
    ),
    "constant tag that ends like a quality heading": (
        build_csv("time,A,A_Q,Freq", lambda row, time, noise: f"{time},{noise},192,50"),
        ("A", "Freq"),
    ),
    "range of each series": (
        build_csv("tid,punkt,värde,max", lambda row, _, noise: f"{format_time(row // 3)},{TAGS[row % 3]},{noise},500"),
        TAGS,
    ),
    "name above each block": (
        build_csv(
            "Tag,Time,Value", lambda row, _, noise: f"{TAGS[row // 8] * (row % 8 == 0)},{format_time(row % 8)},1"
        ),
        TAGS,
    ),
    "second header in another language": (
        build_wide_csv("time,A") + build_wide_csv("Zeit,B", range(24, 48)),
        ("A", "B"),
    ),
    "one column with decimal commas": (build_csv("Temp", lambda row, *_: f"{30 - row},5"), ("Temp",)),
}


@pytest.mark.parametrize("kind", EXPECTED_TAGS)
def test_tags_follow_from_structure(read_text, kind):
    text, expected_tags = EXPECTED_TAGS[kind]
    assert read_text(text).tags == expected_tags


EQUIVALENT_EXPORTS = {
    "time column moves": build_wide_csv(rows=range(9)) + build_wide_csv("B,time,A", range(9, 24)),
    "time column renamed": build_wide_csv(rows=range(9)) + build_wide_csv("TIME,B,A", range(9, 24)),
    "later header in a comment": build_wide_csv(rows=range(9)) + "# " + build_wide_csv("time,B,A", range(9, 24)),
    "overlapping exports": build_wide_csv(rows=range(16)) + build_wide_csv(rows=range(6, 24)),
    "numeric settings": "".join(f"Option {number},{number}\n" for number in range(3000)) + build_wide_csv(),
    "tag list": "Name,Unit,Low,High\n" + "TI,K,0,100\n" * 40 + "\n" + build_wide_csv(),
    "statistics table": build_wide_csv() + "\nStatistic,A,B\nMin,1,2\nMax,3,4\n",
    "remark": build_wide_csv().replace("\n2024-05-14 08:05", "\nDate,set by hand,\n2024-05-14 08:05"),
    "quoted lines": "".join(f'"{line}"\n' for line in build_wide_csv().splitlines()),
    "quoted header": build_wide_csv().replace("time,A,B", '"time,A,B"'),
    "header in other letter case": build_wide_csv(rows=range(9)) + build_wide_csv("time,B,A", range(9, 24)).lower(),
    "zone name": build_wide_csv().replace(":00,", ":00 MSK,"),
    "unknown unit": build_wide_csv().replace(".5,", ".5 NTU,"),
}


@pytest.mark.parametrize("kind", EQUIVALENT_EXPORTS)
def test_export_equals_clean_file(read_text, kind):
    pd.testing.assert_frame_equal(
        read_text(EQUIVALENT_EXPORTS[kind]).to_frame(), read_text(build_wide_csv()).to_frame()
    )


@pytest.mark.parametrize(
    ("header", "good", "bad"),
    [
        ("Quality,A,Quality,B", "Good,1,Good,2", "Bad,1,Good,2"),
        ("A,B,A_Q,B_Q", "1,2,192,192", "1,2,0,192"),
        ("A,B,Q_A,Q_B", "1,2,Good,Good", "1,2,Bad,Good"),
        ("A,Güte A,B,Güte B", "1,Good,2,Good", "1,Bad,2,Good"),
        ("A,A_qc,B,B_qc", "1,0,2,0", "1,1,2,0"),
        ("A.PV,B.PV,A.STS,B.STS", "1,2,192,192", "1,2,0,192"),
        ("A,B,A.StatusCode", "1,2,0x00000000", "1,2,0x80000000"),
        ("A,Status,B,Status", "1,0,2,0", "1,2,2,0"),
        ("A,A Qualidade,B,B Qualidade", "1,Boa,2,Boa", "1,Ruim,2,Boa"),
        ("A,A Error,B,B Error", "1,0,2,0", "1,1,2,0"),
        ("A,B,Quality_A,Quality_B", "1,2,Good,Good", "1,2,Bad,Good"),
        ("A,B,Stav A,Stav B", "1,2,192,192", "1,2,24,192"),
        ("A,A Quality,B,B Quality", "1,3,2,3", "1,0,2,3"),
        ("A,A Quality,B,B Quality", "1,192,2,192", "1,500,2,192"),
        ("A,A Quality,B,B Quality", "1,0xC0,2,0xC0", "1,0x00,2,0xC0"),
        ("A,A PercentGood,B,B PercentGood", "1,100,2,100", "1,0,2,100"),
        ("A,B,Data Quality A", "1,2,Good", "1,2,Bad"),
        ("A,A Status,B,B Status", "1,0,2,", "1,2,2,"),
        ("A,B", "1,2", "9.9E+37,2"),
        ("A,B", "1,2", "-7999,2"),
    ],
)
def test_bad_value_is_missing_only_in_its_tag(read_text, header, good, bad):
    history = read_text(build_csv(f"time,{header}", lambda row, time, _: f"{time},{good if row else bad}"))
    assert_array_equal(history.values, [[np.nan, 2]] + [[1, 2]] * 23)


@pytest.mark.parametrize(("heading", "usual", "rare"), [("Status", 0, 2), ("Consigne", 192, 0)])
def test_possible_quality_code_raises_question(read_text, heading, usual, rare):
    text = build_csv(f"time,A,{heading}", lambda row, time, _: f"{time},5,{usual if row else rare}")
    with pytest.raises(Question, match=f'--role "{heading}=quality"') as caught:
        read_text(text)
    as_quality, as_tag = (read_text(text, roles={caught.value.column: role}) for role in caught.value.choices)
    assert_array_equal(as_quality.values[:2], [[np.nan], [5]])
    assert_array_equal(as_tag.values[:2], [[5, rare], [5, usual]])


def test_tag_that_is_always_bad_is_judged_by_the_other_quality_columns(read_text):
    history = read_text(build_csv("time,A,A.Quality,B,B.Quality", lambda row, time, _: f"{time},1,0,2,192"))
    assert_array_equal(history.values, [[np.nan, 2]] * 24)


def test_one_answer_holds_for_quality_columns_in_an_unknown_language(read_text):
    text = build_csv("time,A,A Minőség,B,B Minőség", lambda row, time, _: f"{time},1,Jó,2,{'Jó' if row else 'Rossz'}")
    with pytest.raises(Question, match="'A Minőség'") as caught:
        read_text(text)
    assert_array_equal(read_text(text, roles={caught.value.column: "quality"}).values[:2], [[1, np.nan], [1, 2]])
    assert list(read_text(text, roles={caught.value.column: "value"}).states) == ["A Minőség", "B Minőség"]


@pytest.mark.parametrize(("heading", "first", "role"), [("Valid", 0, "quality"), ("Erä", 240017, "run")])
def test_ambiguous_integer_column_raises_question(read_text, heading, first, role):
    block_size = 8 if first else 12
    text = build_csv(
        f"time,{heading},A,B", lambda row, time, noise: f"{time},{first + row // block_size},{noise},{row}"
    )
    with pytest.raises(Question, match=f'--role "{heading}={role}"'):
        read_text(text)
    assert read_text(text, roles={heading: "value"}).tags == (heading, "A", "B")


def test_tables_side_by_side_keep_their_own_times(read_text):
    text = build_csv(
        "time,A,B,time,C", lambda row, time, _: f"{time},{row},1,{format_time(60 * (23 - row))},{23 - row}"
    )
    assert_array_equal(read_text(text).values, [[row, 1, row] for row in range(24)])


@pytest.mark.parametrize(
    ("header", "line", "message"),
    [("Timestamp,Label,Value", "{time},{tag},{value}", "--layout long"), ("Piste,Arvo", "{tag},{value}", "no time")],
)
def test_alternating_tags_never_collapse_into_one(read_text, header, line, message):
    text = build_csv(
        header, lambda row, time, noise: line.format(time=time, tag=TAGS[row % 3], value=LEVELS[row % 3] + noise)
    )
    with pytest.raises(InputError, match=message):
        read_text(text)


def test_meridiem_column_completes_the_time(read_text):
    times = pd.date_range("2024-05-14", periods=24, freq="h")
    text = build_csv("Date,Time,M,A", lambda row, *_: f"{times[row]:%m/%d/%Y,%I:%M,%p},{row}")
    assert list(read_text(text).times) == list(times)


def test_later_header_swaps_date_and_time_of_day(read_text):
    first = build_csv("Date,Time,A", lambda row, time, _: f"{time[:10]},{time[11:]},{row}", range(9))
    second = build_csv("Time,Date,A", lambda row, time, _: f"{time[11:]},{time[:10]},{row}", range(9, 24))
    assert list(map(str, read_text(first + second).times)) == [format_time(60 * row) for row in range(24)]


def test_later_header_of_numeric_names(read_text):
    second = build_wide_csv("time,B,A", range(9, 24)).replace("B,A", "102,101")
    history = read_text(build_wide_csv(rows=range(9)).replace("A,B", "101,102") + second)
    assert_array_equal(history.values, read_text(build_wide_csv()).values)


@pytest.mark.parametrize("heading", ["Filter", "dP Alarm"])
def test_failure_signal_is_not_a_quality_column(read_text, heading):
    history = read_text(build_csv(f"time,dP,{heading}", lambda row, time, _: f"{time},5,{'OK' if row else 'Fail'}"))
    assert (history.values[0, 0], list(history.states)) == (5, [heading])


@pytest.mark.parametrize(("code", "step"), [(-7999, 1), (-999, 300)])
def test_measurement_may_pass_through_a_missing_value_code(read_text, code, step):
    history = read_text(build_csv("time,A", lambda row, time, _: f"{time},{code + step * (row - 11)}"))
    assert history.values[11, 0] == code


@pytest.mark.parametrize(
    ("header", "time_format"),
    [
        ("Jahr,Monat,Tag,Stunde,Min", "%Y,%m,%d,%H,%M"),
        ("Jour,Mois,Année,Heure,Minute", "%d,%m,%Y,%H,%M"),
        ("YY,MM,DD,hh,mm", "%y,%m,%d,%H,%M"),
        ("Year,DOY,HHMM", "%Y,%j,%H%M"),
        ("Año,Día,Hora", "%Y,%j,%H:%M"),
        ("Year,Month,Day,Time", "%Y,%m,%d,%H:%M"),
        ("Date,Time", "%Y-%m-%d,%H%M"),
        ("Päivä,Aika", "%d.%m.%Y,%H.%M.%S"),
        ("Dato,Tid", "%Y%m%d,%H%M%S"),
        ("Date,Time", "%Y%m%d,%H%M%S"),
        ("Date,Hour,Minute", "%Y-%m-%d,%H,%M"),
        ("Date,Time", "%Y-%m-%d,1899-12-30 %H:%M:%S"),
    ],
)
def test_numeric_parts_of_the_time(read_text, header, time_format):
    history = read_text(build_csv(f"{header},A", lambda row, time, _: f"{pd.Timestamp(time):{time_format}},{row}"))
    assert (history.tags, list(map(str, history.times))) == (("A",), [format_time(60 * row) for row in range(24)])


@pytest.mark.parametrize(
    ("heading", "prefix"),
    [("Lot No", ""), ("Batch", ""), ("order_no", ""), ("Charge", ""), ("Auftrag", "B-"), ("Nº de lote", "")],
)
def test_batch_column_marks_runs(read_text, heading, prefix):
    history = read_text(
        build_csv(f"time,{heading},A", lambda row, time, noise: f"{time},{prefix}{700 + row // 8},{noise}")
    )
    assert (history.tags, history.runs.tolist()) == (("A",), [0] * 8 + [1] * 8 + [2] * 8)


@pytest.mark.parametrize(("heading", "step"), [("frac", 250), ("usec", 250_000), ("ns", 250_000_000)])
def test_subsecond_column_completes_the_time(read_text, heading, step):
    history = read_text(
        build_csv(f"time,{heading},A", lambda row, _, noise: f"{format_time(row // 4)},{row % 4 * step},{noise}")
    )
    assert (history.tags, history.period) == (("A",), 0.25)


def build_long_csv(heading, names):
    return build_csv(
        f"time,{heading},Value",
        lambda row, _, noise: f"{format_time(row // 3)},{names[row % 3]},{LEVELS[row % 3] + noise}",
    )


@pytest.mark.parametrize(
    "names", [("0101", "101", "303"), ("10 m", "20 m", "30 m"), ("1E5", "007", "TI-1"), ("1.1", "1.10", "1.2")]
)
def test_tag_names_that_resemble_numbers_keep_their_spelling(read_text, names):
    assert read_text(build_long_csv("Tag", names)).tags == names


def test_spelling_that_first_occurs_in_a_later_block_is_another_tag(read_text, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 2000)
    names = ("1.1", "1.2", "1.10")
    text = build_csv(
        "Aika,Piste,Arvo",
        lambda row, _, noise: f"{format_time(row % 200)},{names[row // 200]},{LEVELS[row // 200] + noise}",
        range(600),
    )
    history = read_text(text)
    assert (history.tags, history.values[0].round(-1).tolist()) == (names, list(LEVELS))


@pytest.mark.parametrize("bad_rows", [(5, 17), (5, 6, 7)])
def test_binary_status_that_marks_frozen_values_raises_question(read_text, bad_rows):
    text = build_csv(
        "time,A,A Status,B",
        lambda row, time, noise: f"{time},{'0,1' if row in bad_rows else f'{5 + noise},0'},{noise}",
    )
    with pytest.raises(Question, match='--role "A Status=quality"'):
        read_text(text)
    missing_cells = np.argwhere(np.isnan(read_text(text, roles={"A Status": "quality"}).values))
    assert missing_cells.tolist() == [[row, 0] for row in bad_rows]


@pytest.mark.parametrize(
    ("heading", "values", "role"),
    [
        ("Class", [row * 7 % 11 for row in range(24)], "label"),
        ("Fault", [1200 + row // 6 for row in range(24)], "label"),
        ("Charge", [500] * 8 + [750] * 8 + [620] * 8, "run"),
    ],
)
def test_integers_that_contradict_their_heading_raise_question(read_text, heading, values, role):
    text = build_csv(f"time,A,{heading}", lambda row, time, noise: f"{time},{noise},{values[row]}")
    with pytest.raises(Question, match=f'--role "{heading}={role}"'):
        read_text(text)
    assert read_text(text, roles={heading: "value"}).values[:, 1].tolist() == values
    assert read_text(text, roles={heading: role}).tags == ("A",)


def test_many_distinct_integers_are_not_a_label(read_text):
    history = read_text(build_csv("time,A,Fault", lambda row, time, noise: f"{time},{noise},{row * 7 % 97}", range(99)))
    assert (history.tags, history.labels) == (("A", "Fault"), None)


@pytest.mark.parametrize("heading", ["Status", "Quality", "Batch", "Run"])
def test_structure_overrides_heading_of_name_column(read_text, heading):
    history = read_text(build_long_csv(heading, TAGS))
    assert (history.tags, history.values[0].round(-1).tolist(), history.runs) == (TAGS, list(LEVELS), None)


def test_numbered_runs_at_the_same_times_raise_question(read_text):
    text = build_long_csv("Run", "123")
    with pytest.raises(Question, match="--layout long"):
        read_text(text)
    assert (read_text(text, layout="long").tags, read_text(text, layout="wide").tags) == (("1", "2", "3"), ("Value",))


def test_settings_above_a_later_header_are_not_samples(read_text):
    text = build_wide_csv("A,B", range(9)) + "Rate,60\nGain,2.5\n" + build_wide_csv("B,A", range(9, 24))
    assert_array_equal(read_text(text).values, read_text(build_wide_csv()).values)


def test_rows_above_the_first_header_take_its_names_if_their_values_fit(read_text):
    first_rows = build_wide_csv(rows=range(9)).partition("\n")[2]
    history = read_text(first_rows + build_wide_csv(rows=range(9, 24)))
    assert_array_equal(history.values, read_text(build_wide_csv()).values)
    with pytest.raises(InputError, match=r"9 row\(s\) have no header"):
        read_text(first_rows + build_wide_csv("time,B,A", range(9, 24)))


def test_blocks_under_titles_without_headers_are_tags(read_text):
    blocks = (
        build_csv(tag, lambda row, time, _, level=level: f"{time},{level}")
        for tag, level in zip(TAGS, LEVELS, strict=True)
    )
    history = read_text("\n".join(blocks))
    assert (history.tags, history.values.tolist()) == (TAGS, [list(LEVELS)] * 24)


def test_columns_that_restate_the_time_or_give_a_unit_are_not_tags(read_text):
    history = read_text(build_csv("time,Kesto (s),A,Unit,Month", lambda row, time, _: f"{time},{60 * row},3,bar,5"))
    assert (history.tags, history.units, history.states) == (("A",), {"A": "bar"}, {})


def test_ambiguous_layout_raises_question(read_text):
    with pytest.raises(Question, match="--layout") as caught:
        read_text(AMBIGUOUS_LONG)
    assert [read_text(AMBIGUOUS_LONG, layout=choice).tags for choice in caught.value.choices] == [TAGS, ("Betrag",)]
    assert read_text(AMBIGUOUS_LONG, roles={"Quelle": "name"}).tags == TAGS


@pytest.mark.parametrize(("names", "block_size"), [(TAGS, 8), (TAGS, 4), (("101", "102", "103"), 1)])
def test_series_without_shared_times_raise_question(read_text, names, block_size):
    text = build_csv(
        "Wann,Quelle,Betrag",
        lambda row, time, noise: f"{time},{names[row // block_size % 3]},{LEVELS[row // block_size % 3] + noise}",
    )
    with pytest.raises(Question, match="'Quelle'"):
        read_text(text)
    assert read_text(text, layout="long").tags == names


def test_alternating_phase_that_moves_only_some_tags_raises_question(read_text):
    text = build_csv("time,Bed,A,B", lambda row, time, noise: f"{time},{'XY'[row % 2]},{noise},{noise + row % 2 * 30}")
    with pytest.raises(Question, match="'Bed'"):
        read_text(text)


def test_long_table_with_two_value_columns_of_one_name_is_refused(read_text):
    with pytest.raises(InputError, match="'x' heads more than one"):
        read_text(
            build_csv(
                "time,src,x,x", lambda row, _, noise: f"{format_time(row // 3)},{TAGS[row % 3]},{noise},{row / 2}"
            )
        )


def test_options_override_header_roles_and_encoding(read_text, tmp_path):
    text = "a,b,c\n1,2,3\n" + build_csv("101,溫度,103", lambda row, _, noise: f"{2 * row},{noise},5")
    history = read_text(text, "big5", encoding="big5", header_row=3, roles={"101": "time", "#3": "ignore"})
    assert (history.tags, history.period, len(history)) == (("溫度",), 2, 24)
    preview = preview_file(tmp_path / "export.csv", encoding="big5", header_row=3)
    assert (preview.columns, preview.lines[2]) == (["101", "溫度", "103"], (3, "101,溫度,103"))


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (build_wide_csv(), {"roles": {"A": "sensor"}}, "role of column 'A' must be .* got 'sensor'"),
        (build_wide_csv(), {"roles": {"AA": "value"}}, "no column 'AA'"),
        (build_wide_csv(), {"encoding": "zlib"}, "encoding must be"),
        (build_wide_csv(), {"header_row": 99}, "past the end"),
        (build_wide_csv(), {"layout": "long"}, "needs a column of tag names"),
        (
            build_wide_csv().replace("A", "A [K]") + build_wide_csv(rows=range(24, 30)).replace("A", "A [C]"),
            {},
            "one unit",
        ),
        (build_wide_csv() + build_wide_csv(rows=range(24, 48)).replace(",", ";"), {}, "data in another format"),
        ("12,5\n13,75\n14,0\n", {}, "decimal comma"),
        (build_csv("tag,value", lambda row, _, noise: f"{TAGS[row % 3]},{noise}"), {}, "no time column"),
        (build_csv("Date,Time,A", lambda row, _, noise: f"2024-05-14,{row},{noise}"), {}, "more than once"),
        (build_csv("Date,Time,A", lambda row, _, noise: f"2024-05-14,{3600 * row},{noise}"), {}, "more than once"),
    ],
    ids=range(11),
)
def test_invalid_input_names_the_cause(read_text, text, options, message):
    with pytest.raises(InputError, match=message):
        read_text(text, **options)


def test_zip_with_one_file_per_tag_is_joined(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "export.zip", "w") as archive:
        archive.writestr("README.txt", "Exported by the night shift")
        for tag, level in zip(TAGS, LEVELS, strict=True):
            archive.writestr(
                f"tags/{tag}.csv", build_csv("time,Value", lambda row, time, _, level=level: f"{time},{level + row}")
            )
    history = read_history(path)
    assert dict(zip(history.tags, history.values[0], strict=True)) == dict(zip(TAGS, LEVELS, strict=True))
    assert "Skipped file 'README'" in history.notes[-1]


@pytest.mark.parametrize("codec", [gzip, bz2, lzma])
def test_compressed_file_equals_plain_file(read_text, tmp_path, codec):
    (path := tmp_path / "export").write_bytes(codec.compress(build_wide_csv().encode()))
    assert_array_equal(read_history(path).values, read_text(build_wide_csv()).values)


def test_unpacked_size_is_limited(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BYTES", 500)
    (path := tmp_path / "export.csv.gz").write_bytes(gzip.compress(build_wide_csv().encode()))
    with pytest.raises(InputError, match="unpacks to more than the limit"):
        read_history(path)
