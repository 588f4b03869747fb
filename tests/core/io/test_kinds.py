"""Export formats beyond the fixture files."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from plantmap.core.common.errors import InputError
from plantmap.core.history import Question, limits, summarise
from plantmap.core.io.reader import read_history

NAN = np.nan
T1, T2, T3 = (f"2024-03-13 22:{minute}0:00" for minute in range(3))
VALUES = [[1.5, 20.0], [2.5, 21.0], [3.5, 22.0]]
ROWS = f"{T1},1.5,20\n{T2},2.5,21\n{T3},3.5,22\n"


def build_long_table(header, line):
    entries = [
        (t, n, v) for t, row in zip((T1, T2, T3), VALUES, strict=True) for n, v in zip(("A1", "B1"), row, strict=True)
    ]
    return header + "\n" + "".join(line.format(time=t, tag=n, value=v) + "\n" for t, n, v in entries)


EQUIVALENT_EXPORTS = {
    "InfluxDB 2": build_long_table(
        "#datatype,string,long,dateTime,dateTime,dateTime,double,string,string\n"
        ",result,table,_start,_stop,_time,_value,_field,_measurement",
        f",,0,{T1},{T3}," + "{time},{value},value,{tag}",
    ),
    "InfluxDB 1": build_long_table("name,time,tag,value", "plant,{time},{tag},{value}"),
    "asset framework": build_long_table("Element,Attribute,Time,Value", "R1,{tag},{time},{value}"),
    "archive flags": build_long_table("VarName;TimeStamp;RealValue;Quality;Flags", "{tag};{time};{value};128;8392705"),
    "spaces within a later time": build_long_table("NAME  TS  VALUE\n----  --  -----", "{tag}  {time}  {value}"),
    "a column for each type": "tagpath,intvalue,floatvalue,t_stamp\n"
    + "".join(f"A1,,{a},{t}\nB1,{b:g},,{t}\n" for t, (a, b) in zip((T1, T2, T3), VALUES, strict=True)),
    "pairs under their counts": "A1,,B1,\nNumber of Values:,3,Number of Values:,3\n"
    f"{T1},1.5,{T1},20\n{T2},2.5,{T2},21\n{T3},3.5,{T3},22\n",
    "title with dates": f"Report,,\n{T1},exported,\nFrom,{T1},\n,,\ntime,A1,B1\n{ROWS}",
    "comments": f"# logger 7\n# a, b, c\ntime,A1,B1\n{ROWS}# end\n",
    "header in a comment": f"# time,A1,B1\n{ROWS}",
    "separator line": "sep=;\r\n" + f"time,A1,B1\n{ROWS}".replace(",", ";"),
    "old line ends": f"time,A1,B1\n{ROWS}".replace("\n", "\r"),
    "pipes": f"time,A1,B1\n{ROWS}".replace(",", " | "),
    "spaces": f"time,A1,B1\n{ROWS}".replace(",", "   "),
    "group row": f",Reactor,Reactor\ntime,A1,B1\n{ROWS}",
    "labelled rows": f"Tag,A1,B1\nDescription,Feed flow,Top pressure\nUnit,t/h,bar\n{ROWS}",
    "descriptions above": f"Description,Feed flow,Top pressure\nTag,A1,B1\n{ROWS}",
    "logger header": f'"TOA5","station","CR1000"\n"TIMESTAMP","A1","B1"\n"TS","degC","%"\n"","Avg","Avg"\n{ROWS}',
    "repeated header": f"time,A1,B1\n{T1},1.5,20\ntime,A1,B1\n{T2},2.5,21\n{T3},3.5,22\n",
    "statistics below": f"time,A1,B1\n{ROWS}\nMin,1.5,20\nMax,3.5,22\n,7.5,63\nExported {T3} by the night shift\n",
    "shuffled": f"time,A1,B1\n{T2},2.5,21\n{T3},3.5,22\n{T1},1.5,20\n",
    "pandas index": f",time,A1,B1\n4,{T1},1.5,20\n7,{T2},2.5,21\n9,{T3},3.5,22\n",
    "R row names": f'"time","A1","B1"\n"1",{T1},1.5,20\n"2",{T2},2.5,21\n"3",{T3},3.5,22\n',
    "second time": f"time,end,A1,B1\n{T1},{T2},1.5,20\n{T2},{T3},2.5,21\n{T3},{T3},3.5,22\n",
    "calendar": "Year,Month,Day,Hour,Minute,A1,B1\n"
    "2024,3,13,22,0,1.5,20\n2024,3,13,22,10,2.5,21\n2024,3,13,22,20,3.5,22\n",
    "date once": "Date,Time,A1,B1\n13/03/2024,22:00,1.5,20\n,22:10,2.5,21\n,22:20,3.5,22\n",
    "serial date and time": "Date,Time,A1,B1\n45364,0.916667,1.5,20\n45364,0.923611,2.5,21\n45364,0.930556,3.5,22\n",
    "units in cells": f"time,A1,B1\n{T1},1.5 bar,20%\n{T2},2.5 bar,21%\n{T3},3.5 bar,22%\n",
    "a tag a row": f"time,A1,B1\n{T1},1.5,\n{T1},,20\n{T2},2.5,21\n{T3},3.5,22\n",
    "identical column": f"time,A1,B1,A1\n{T1},1.5,20,1.5\n{T2},2.5,21,2.5\n{T3},3.5,22,3.5\n",
    "long, other names": "Messstelle;Wann;Betrag\n"
    + "".join(
        f"A1;{t};{str(a).replace('.', ',')}\nB1;{t};{b:g}\n" for t, (a, b) in zip((T1, T2, T3), VALUES, strict=True)
    ),
    "long, no header": "".join(f"{t},A1,{a}\n{t},B1,{b}\n" for t, (a, b) in zip((T1, T2, T3), VALUES, strict=True)),
    "pairs named by time": f"A1,,B1,\n{T1},1.5,{T1},20\n{T2},2.5,{T2},21\n{T3},3.5,{T3},22\n",
    "pairs under a name row": f"A1,,B1,\nTime,Value,Time,Value\n{T1},1.5,{T1},20\n{T2},2.5,{T2},21\n{T3},3.5,{T3},22\n",
    "pairs with gaps": f"Time,A1,,Time,B1\n{T1},1.5,,{T1},20\n{T2},2.5,,{T2},21\n{T3},3.5,,{T3},22\n",
    "value and quality under a name row": f",A1,,B1,\nTime,Value,Quality,Value,Quality\n"
    f"{T1},1.5,Good,20,Good\n{T2},2.5,Good,21,Good\n{T3},3.5,Good,22,Good\n",
}


@pytest.mark.parametrize("kind", EQUIVALENT_EXPORTS)
def test_layouts_give_the_same_table(read_text, kind):
    history = read_text(EQUIVALENT_EXPORTS[kind])
    assert history.tags == ("A1", "B1")
    assert_array_equal(history.values, VALUES)
    assert list(map(str, history.times)) == [T1, T2, T3]
    assert not history.states and not history.status_counts and history.labels is None


def test_units_and_descriptions_are_kept(read_text):
    history = read_text(EQUIVALENT_EXPORTS["labelled rows"])
    assert (history.units, history.descriptions) == (
        {"A1": "t/h", "B1": "bar"},
        {"A1": "Feed flow", "B1": "Top pressure"},
    )
    history = read_text("XMEAS(1),Zone[2],T (°C),F [kg/h],F [m3/h],=SUM(A1)\n1,2,3,4,5,6\n")
    assert history.tags == ("XMEAS(1)", "Zone[2]", "T", "F [kg/h]", "F [m3/h]", "=SUM(A1)")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("13/03/24 22:10", "2024-03-13T22:10:00"),
        ("3/13/2024 12:10:05 AM", "2024-03-13T00:10:05"),
        ("3/13/2024 12:10 p.m.", "2024-03-13T12:10:00"),
        ("Mar 13, 2024 10:10 PM", "2024-03-13T22:10:00"),
        ("Wednesday, 13 March 2024 22:10:00", "2024-03-13T22:10:00"),
        ("Wed Mar 13 22:10:00 2024", "2024-03-13T22:10:00"),
        ("13. März 2024 22:10", "2024-03-13T22:10:00"),
        ("13-MAR-24 22:10:00.5", "2024-03-13T22:10:00.500000"),
        ("13MAR2024:22:10:00", "2024-03-13T22:10:00"),
        ("13.03.2024 22:10:00,250", "2024-03-13T22:10:00.250000"),
        ("13.03.2024 22.10.00", "2024-03-13T22:10:00"),
        ("13/03/2024 24:00", "2024-03-14T00:00:00"),
        ("22:10:00 13/03/2024", "2024-03-13T22:10:00"),
        ("2024年3月13日 下午10:10", "2024-03-13T22:10:00"),
        ("2024-03-13-22:10:00", "2024-03-13T22:10:00"),
        ("20240313221000", "2024-03-13T22:10:00"),
        ("20240313T221000Z", "2024-03-13T22:10:00Z"),
        ("20240313 22:10:00", "2024-03-13T22:10:00"),
        ("2024-03-13-22.10.00.000000", "2024-03-13T22:10:00"),
        ("2024年03月13日 22時10分00秒", "2024-03-13T22:10:00"),
        ("13 марта 2024 22:10", "2024-03-13T22:10:00"),
        ("2024-03-13T22", "2024-03-13T22:00:00"),
        ("638459646000000000", "2024-03-13T22:10:00Z"),
        ("3793212600", "2024-03-13T22:10:00Z"),
        ("2024-03-13", "2024-03-13T00:00:00"),
        ("2024-03-13T22:10:00.1234567Z", "2024-03-13T22:10:00.123457Z"),
        ("2024-03-13 22:10:00 -0530", "2024-03-14T03:40:00Z"),
        ("2024-03-13 22:10:00 UTC", "2024-03-13T22:10:00Z"),
        ("1710367800", "2024-03-13T22:10:00Z"),
        ("1710367800000000000", "2024-03-13T22:10:00Z"),
    ],
)
def test_timestamp_formats(read_text, text, expected):
    assert summarise(read_text(f"time;A\n{text};1\n"))["first_timestamp"] == expected


def test_two_digit_year_first(read_text):
    assert str(read_text("time,A\n24-03-12 23:50,1\n24-03-13 00:00,2\n").times[1]) == "2024-03-13 00:00:00"


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,841", "2,5"], [1.841, 2.5]),
        (["1,841", "1,900.5"], [1841, 1900.5]),
        (["1.841", "950,5"], [1841, 950.5]),
        (["1'841.5", "−2", "3-", "(4)", "1.5D2", "1,5E-1"], [1841.5, -2, -3, -4, 150, 0.15]),
        (["TRUE", "false", "inf", "NaN"], [1, 0, NAN, NAN]),
    ],
)
def test_number_formats(read_text, cells, expected):
    assert_array_equal(read_text("A\tB\n" + "".join(f"{cell}\t1\n" for cell in cells)).values[:, 0], expected)


@pytest.mark.parametrize(
    ("encoding", "tag"),
    [
        ("utf-8", "Doë −5"),
        ("utf-16", "温度"),
        ("cp1252", "Füllstand"),
        ("cp1252", "T in °C"),
        ("cp1252", "F in m³"),
        ("cp1252", "Flow in m³/h"),
        ("utf-8", "Flow in m³/h at 20 °C"),
        ("cp1250", "Obciążenie młyna"),
        ("cp1252", "Durchfluss in m³/h bei 20 °C"),
        ("cp1252", "Velocità"),
        ("cp1252", "Pression à vide"),
        ("cp1252", "Densità in kg/m³"),
        ("cp1252", "Conductivity in µS/cm"),
        ("utf-8", "Niveau à"),
        ("utf-16-le", "Flow"),
        ("utf-16-le", "温度"),
        ("cp1250", "Przepływ"),
        ("gbk", "压力"),
        ("gbk", "进料压力"),
        ("cp1257", "Slėgis"),
        ("cp1257", "Plūsma"),
        ("big5", "反應溫度"),
        ("koi8-r", "Температура"),
        ("cp866", "Температура"),
        ("cp874", "อุณหภูมิ ความดัน การไหล"),
        ("cp1255", "טמפרטורה"),
        ("cp1256", "الحرارة"),
    ],
)
def test_encodings(read_text, encoding, tag):
    assert read_text(f"time,{tag},B1\n{ROWS}", encoding).tags == (tag, "B1")


def test_guessed_encoding_is_noted(read_text):
    text = f"time,Температура,B1\n{ROWS}"
    assert read_text(text, "cp1251").notes[0].startswith("Guessed the encoding Windows-1251.")
    assert read_text(text, "cp1251", encoding="cp1251").notes == read_text(text).notes == ()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('A,B\n"1,841",2\n', "decimals or thousands"),
        ("time,A\n13/03/2024 10:00,1\n03/14/2024 10:00,2\n", "mix day first"),
        (f"time,A\n{T1},1\nsoon,2\n{T3},3\n", "'soon'"),
        (f"time,A\n{T1},1\n{T1},2\n{T3},3\n", "more than once"),
        (f'time,A,label\n{T1},1,"open\n{T2},2,b\n{T3},3,c\n', "never closed"),
        ("Stempel,A\n2024-073 22:00,1\n2024-073 22:10,2\n", "cannot be read"),
        ("time,A\nweek one,1\nweek two,2\n", "cannot be read"),
        (f"time,A,B\n{ROWS}{T3},1,5,2\n", "more fields"),
    ],
)
def test_errors_name_the_cause(read_text, text, cause):
    with pytest.raises(InputError, match=cause):
        read_text(text)


@pytest.mark.parametrize(
    ("header", "good", "bad"),
    [
        ("A.Quality", "192", "24"),
        ("A_Status", "Good", "Uncertain"),
        ("A Valid", "1", "0"),
        ("A Quality", "0", "2147483648"),
    ],
)
def test_quality_beside_a_tag(read_text, header, good, bad):
    history = read_text(f"time,A,{header},B\n{T1},1,{good},4\n{T2},2,{bad},5\n{T3},3,{good},6\n")
    assert_array_equal(history.values, [[1, 4], [NAN, 5], [3, 6]])
    assert history.bad[1, 0]


def test_measurements_with_misleading_names_stay_tags(read_text):
    history = read_text(f"time,T,Quality,RUN,state,Run time,TS\n{T1},1,98.5,1,2,5,45000.5\n{T2},2,98.7,0,3,5,45001.5\n")
    assert history.tags == ("T", "Quality", "RUN", "state", "Run time", "TS")


def test_ground_truth_columns_are_not_tags(read_text):
    history = read_text(f"datetime;A;anomaly;changepoint\n{T1};1;0.0;0.0\n{T2};2;1.0;1.0\n")
    assert (history.tags, list(history.labels)) == (("A",), ["0", "1"])
    assert list(read_text("A,state\n1,Normal\n2,leak\n").labels) == ["Normal", "leak"]
    assert read_text("A,state\n1,open\n2,shut\n").labels is None


@pytest.mark.parametrize(
    ("name", "step"), [("time_s", 2), ("Time (min)", 120), ("t [h]", 7200), ("Time", None), ("sample", None)]
)
def test_elapsed_time_and_counters_are_never_tags(read_text, name, step):
    history = read_text(f"{name},A\n1,5\n3,6\n5,4\n7,4\n1,5\n3,7\n")
    assert (history.tags, history.period, list(history.runs)) == (("A",), step, [0, 0, 0, 0, 1, 1])


def test_times_of_day_are_unwrapped_at_midnight(read_text):
    assert list(np.diff(read_text("time,A\n23:59:50,1\n00:00:00,2\n00:00:10,3\n").elapsed)) == [10, 10]


def test_empty_and_dead_tags_are_kept(read_text):
    history = read_text(f"time,A,B,C\n{T1},1,,Bad\n{T2},2\n")
    assert (history.tags, history.status_counts, history.on_change) == (("A", "B", "C"), {"Bad": 1}, False)


def test_unknown_column_errors_suggest_similar_names(read_text):
    assert read_text("A,B,cause\n1,2,x\n", label="cause", ignore=["B"]).tags == ("A",)
    for option in ({"label": "TI101"}, {"ignore": ["TI101"]}):
        with pytest.raises(InputError, match="Did you mean 'TI-101'"):
            read_text("TI-101,B\n1,2\n", **option)


def test_transposed_table(read_text):
    text = f"Tag,{T1},{T2},{T3}\nA1,1.5,2.5,3.5\nB1,20,21,22\n"
    with pytest.raises(Question, match="--transposed"):
        read_text(text)
    assert_array_equal(read_text(text, transposed=True).values, VALUES)


@pytest.mark.parametrize("step", ["10min", "60min", "7min"])
@pytest.mark.parametrize("order", [1, -1])
def test_repeated_hour(step, order):
    times = pd.date_range("2024-11-03 04:00", "2024-11-03 10:00", freq=step, tz="UTC")
    local = times.tz_convert("America/Chicago").tz_localize(None)
    frame = pd.DataFrame({"time": local, "A": np.arange(len(times), dtype=float)})[::order]
    with pytest.raises(Question) as caught:
        read_history(frame)
    assert "America/Chicago" in caught.value.choices and "Europe/Berlin" not in caught.value.choices
    history = read_history(frame, time_zone="America/Chicago")
    assert list(history.times) == list(times)
    assert_array_equal(history.values[:, 0], np.arange(len(times)))


def test_limits(read_text, tmp_path, monkeypatch):
    def build_wide_table(tags):
        return ",".join(f"T{tag}" for tag in range(tags)) + "\n" + ",".join(["1.5"] * tags) + "\n"

    assert read_text(build_wide_table(2000)).values.shape == (1, 2000)
    with pytest.raises(InputError, match="limit is 5,000"):
        read_text(build_wide_table(limits.MAX_TAGS + 1))
    monkeypatch.setattr(limits, "MAX_ROWS", 2)
    with pytest.raises(InputError, match="past the limit"):
        read_text(f"time,A,B\n{ROWS}")
    with pytest.raises(InputError, match="cannot be read"):
        read_history(tmp_path / "absent.csv")


def test_tags_that_resemble_dates(read_text):
    tags = ("SEP-101.PV1", "10-20-1001", "OUT-12-345")
    assert read_text("tag,time,value\n" + "".join(f"{tag},{T1},1\n" for tag in tags)).tags == tags


def test_a_status_that_resembles_a_time_is_a_missing_value(read_text):
    assert_array_equal(read_text("A,B\n1,2\n3,12:05\n5,6\n").values, [[1, 2], [3, NAN], [5, 6]])


def test_truncated_last_number_is_missing(read_text):
    assert_array_equal(read_text(f"time,A,B\n{T1},181.5,20\n{T2},18").values, [[181.5, 20], [NAN, NAN]])


def test_quality_under_a_row_of_names(read_text):
    history = read_text(EQUIVALENT_EXPORTS["value and quality under a name row"].replace("21,Good", "21,Bad"))
    assert_array_equal(history.values, [[1.5, 20], [2.5, NAN], [3.5, 22]])


@pytest.mark.parametrize(
    ("heading", "good", "bad"),
    [("Confidence", 100, 0), ("Good", True, False), ("IP_TREND_QLEVEL", "Good", "Bad"), ("dataintegrity", 192, 0)],
)
def test_quality_conventions_in_long_table(read_text, heading, good, bad):
    history = read_text(f"tag,time,value,{heading}\nA1,{T1},1,{good}\nA1,{T2},2,{bad}\nA1,{T3},3,{good}\n")
    assert_array_equal(history.values[:, 0], [1, NAN, 3])


def test_confidence_beside_a_tag(read_text):
    history = read_text(f"time,A1,A1 - Confidence\n{T1},1,100\n{T2},2,-1\n{T3},3,100\n")
    assert_array_equal(history.values, [[1], [NAN], [3]])


def test_same_tag_name_on_two_devices_gives_two_tags(read_text):
    history = read_text(f"time,device,sensor,unit,value\n{T1},R1,TI,K,1\n{T2},R2,TI,°C,2\n{T3},R1,TI,°C,3\n")
    assert history.tags == ("R1.TI", "R2.TI")
    assert_array_equal(history.values, [[1, NAN], [NAN, 2], [3, NAN]])


@pytest.mark.parametrize(("low", "high"), [("998 W", "1.02 kW"), ("998", "1.02 K"), ("998 mbar", "1.02 bar")])
def test_a_unit_that_changes_scale_is_refused(read_text, low, high):
    with pytest.raises(InputError, match="in one unit"):
        read_text(f"Time,A1\n{T1},{low}\n{T2},{high}\n")


def test_unnamed_rows_are_not_transposed_by_mistake(read_text):
    with pytest.raises(InputError, match="without --transposed"):
        read_text("1.5 2.5\n" * 9, transposed=True)


def test_a_long_table_without_tag_names(read_text):
    with pytest.raises(InputError, match="name a tag"):
        read_text(f"tag,time,value\n,{T1},1\n,{T2},2\n")
