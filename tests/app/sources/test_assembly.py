import json
from itertools import batched, chain

import numpy as np
import pandas as pd
import pytest

from plantmap.app.plant.sources.rows.assembly import Outcome, RowAssembler
from plantmap.app.plant.sources.rows.cadence import DAY, HOUR, SECOND, Cadence
from plantmap.app.plant.sources.rows.readings import HEARTBEAT, build_readings, convert_table_to_readings
from plantmap.app.plant.sources.rows.steady_state import close_next_sample
from plantmap.app.plant.storage.assemblies import StoredAssembler
from plantmap.app.plant.storage.database import EARLIEST
from plantmap.core.history import History, align_history

MINUTE = 60 * SECOND
T0 = 1_700_000_040 * SECOND  # a whole minute
NOW = 1_800_000_000.0
NAN = np.nan
TAGS = ("a", "b", "c")


class Unit:
    """An assembler of three tags, with a manual clock. It is saved and restored around every batch."""

    def __init__(self, period=MINUTE, **options):
        self.stored, self.now = RowAssembler.start_after(TAGS).save(), NOW
        self.cadence = Cadence(period, np.ones(3, bool), **options)
        self.times, self.values, self.late, self.ahead = [], [], [], []

    def add_readings(self, readings, complete_until=EARLIEST, after_break=False):
        assembler = RowAssembler.load(self.stored, TAGS)
        if after_break:
            assembler.mark_break(self.now)
        outcomes, ahead = assembler.add_readings(readings, self.cadence, self.now)
        times, values = assembler.close_rows(self.cadence, self.now, complete_until)
        self.stored, self.lags = assembler.save(), assembler.get_lags()
        self.times += times.tolist()
        self.values += values.tolist()
        self.late += np.unique(readings["time"][outcomes == Outcome.LATE]).tolist()
        self.ahead += np.unique(ahead["time"]).tolist()

    def add_samples(self, *times):
        self.add_readings(build_readings((time, column, float(column)) for time in times for column in range(3)))

    def advance_clock(self, seconds=3):
        self.now += seconds
        self.add_readings(build_readings())


@pytest.mark.parametrize("period", [MINUTE, None])
@pytest.mark.parametrize("size", [1, 7, 200])
def test_samples_at_the_period_are_rows_at_once_with_their_own_times(period, size):
    times = T0 + 1234 + MINUTE * np.arange(120) + np.random.default_rng(0).integers(-9, 9, 120) * SECOND
    times = np.delete(times, np.r_[20:23, 50:90]).tolist()
    unit = Unit(period)
    for start in range(0, len(times), size):
        unit.add_samples(*times[start : start + size])
    assert unit.times == times


@pytest.mark.parametrize("seed", range(12))
def test_tags_on_change_are_aligned_as_in_training(seed):
    random = np.random.default_rng(seed)
    steps = random.integers(1, 25, 600) * SECOND
    steps[[200, 400]] = 2 * HOUR
    times, values = T0 + np.cumsum(steps), random.normal(size=(600, 3))
    present = np.eye(3, dtype=bool)[random.integers(0, 3, 600)]
    bad = present & (random.random((600, 3)) < 0.05)
    values[~present | bad] = NAN
    index = pd.DatetimeIndex(times.astype("datetime64[us]"), tz="UTC")
    expected = align_history(History(values, ("a", "b", "c"), times=index, bad=bad, on_change=True), 60)

    unit, readings = Unit(), convert_table_to_readings(times, np.arange(3), values, present)
    for part in np.split(readings, np.sort(random.integers(10, 600, 20 * seed))):
        unit.add_readings(random.permutation(part))
        unit.add_readings(part.copy())
        unit.advance_clock(random.choice([0, 3]))
    unit.advance_clock()
    assert unit.times == expected.microseconds.tolist()
    np.testing.assert_array_equal(unit.values, expected.values)


def test_faster_samples_are_aligned():
    unit = Unit()
    for second in range(0, 300, 10):
        unit.add_readings(build_readings((T0 + second * SECOND, column, second) for column in range(3)))
    unit.advance_clock()
    assert unit.times == [T0 + minute * MINUTE for minute in range(5)]
    assert [row[0] for row in unit.values] == [0, 60, 120, 180, 240]


def test_a_row_waits_for_its_other_tags_and_a_quiet_tag_holds():
    unit = Unit()
    unit.add_samples(T0)
    unit.add_readings(build_readings([(T0 + MINUTE, 0, 5)]))
    unit.add_readings(build_readings([(T0 + MINUTE, 1, NAN)]))
    assert unit.times == [T0]
    unit.advance_clock()
    np.testing.assert_array_equal(unit.values[1], [5, NAN, 2])


def test_a_late_sample_changes_no_row_but_is_held_if_it_is_its_tags_newest():
    unit = Unit()
    unit.add_samples(T0)
    unit.add_readings(build_readings([(T0 + MINUTE, 0, 5), (T0 + MINUTE, 1, 6)]))
    unit.advance_clock()
    unit.add_readings(build_readings([(T0 + SECOND, 0, 7), (T0 + SECOND, 2, 8)]))
    unit.add_readings(build_readings([(T0 + 2 * MINUTE, HEARTBEAT, 0)]))
    unit.advance_clock()
    assert unit.values == [[0, 1, 2], [5, 6, 2], [5, 6, 8]]
    assert unit.late == [T0 + SECOND]


@pytest.mark.parametrize("period", [MINUTE, None])
@pytest.mark.parametrize("jump", [2 * HOUR, 400 * DAY, 30_000 * DAY])
@pytest.mark.parametrize("start", [T0, round(NOW) * SECOND])
@pytest.mark.parametrize("together", [True, False])
def test_one_time_far_ahead_blocks_nothing(period, jump, start, together):
    unit, times = Unit(period), [start + MINUTE * row for row in range(4)]
    unit.add_samples(*times[:2], *[start + jump] * together)
    unit.add_samples(start + jump)
    unit.advance_clock(60)
    unit.add_samples(times[2])
    unit.add_samples(times[3])
    assert unit.times == times
    assert set(unit.ahead) == {start + jump}


def test_a_first_sample_far_ahead_blocks_nothing():
    unit = Unit()
    unit.add_samples(T0 + 30_000 * DAY)
    unit.advance_clock()
    unit.add_samples(T0)
    assert unit.times == [T0]


def test_a_clock_that_is_years_ahead_for_a_while_blocks_nothing():
    unit, wrong = Unit(), T0 + 30_000 * DAY
    for time in (T0, wrong, wrong + MINUTE, wrong + 2 * MINUTE, T0 + 4 * MINUTE):
        unit.add_samples(time)
    assert unit.times == [T0, T0 + 4 * MINUTE]


@pytest.mark.parametrize("after", [T0 + HOUR, round(NOW) * SECOND])
def test_a_lone_sample_after_a_gap_gets_its_row(after):
    unit = Unit()
    unit.add_samples(T0)
    unit.add_samples(after)
    unit.advance_clock()
    assert unit.times == [T0, after]


def test_a_subscription_holds_while_healthy_and_nothing_across_a_break():
    unit = Unit(on_change=True)
    unit.add_readings(build_readings([(T0, 0, 1), (T0, 1, 2), (T0, 2, 3)]))
    unit.add_readings(build_readings((T0 + second * SECOND, HEARTBEAT, 0) for second in range(70)))
    unit.advance_clock()
    unit.add_readings(build_readings([(T0 + 4 * MINUTE, 0, 9)]), after_break=True)
    unit.advance_clock()
    assert unit.times == [T0, T0 + MINUTE, T0 + 4 * MINUTE]
    np.testing.assert_array_equal(unit.values, [[1, 2, 3], [1, 2, 3], [9, NAN, NAN]])


@pytest.mark.parametrize("seed", range(6))
def test_a_subscription_closes_a_row_once_every_tag_has_reached_it(seed):
    random = np.random.default_rng(seed)
    changes = [
        [(T0 + second * SECOND + phase, column, random.normal()) for second in range(40)]
        for column, phase in enumerate(random.choice([0, SECOND // 3], 3).tolist())
    ]
    streamed, at_once = Unit(SECOND, on_change=True), Unit(SECOND, on_change=True)
    at_once.add_readings(build_readings(change for tag in changes for change in tag))
    streamed.add_readings(build_readings(tag[0] for tag in changes))
    for second in range(1, 40):
        for column in random.permutation(3):
            streamed.add_readings(build_readings([changes[column][second]]))
        assert streamed.times[-1] == T0 + second * SECOND
    at_once.advance_clock()
    assert streamed.times == at_once.times
    np.testing.assert_array_equal(streamed.values, at_once.values)


def test_a_subscription_waits_for_a_quiet_tag_even_if_it_is_not_monitored():
    unit = Unit(on_change=True)
    unit.cadence.required[2] = False
    unit.add_samples(T0)
    unit.add_readings(build_readings([(T0 + MINUTE, 0, 5), (T0 + MINUTE, 1, 6), (T0 + MINUTE, HEARTBEAT, 0)]))
    assert unit.times == [T0]
    unit.advance_clock()
    assert unit.values == [[0, 1, 2], [5, 6, 2]]


def test_a_session_closes_rows_at_once_up_to_the_time_that_is_complete():
    unit = Unit(on_change=True, has_session=True)
    unit.add_samples(T0)
    unit.add_readings(build_readings([(T0 + 30 * MINUTE, HEARTBEAT, 0)]), T0 + 30 * MINUTE)
    unit.add_readings(build_readings([(T0 + 31 * MINUTE, HEARTBEAT, 0)]), T0 + 31 * MINUTE)
    assert (unit.times[-1], unit.values[-1]) == (T0 + 31 * MINUTE, [0, 1, 2])


def send_with_lag(unit, period, lag_rows, row_count):
    """Send row n with the value n: tags 0 and 1 on time, and tag 2 from a second sender, `lag_rows` later."""
    for row in range(row_count):
        unit.add_readings(build_readings((T0 + row * period, column, row) for column in (0, 1)))
        unit.advance_clock(period / SECOND / 2)
        unit.add_readings(build_readings([(T0 + (row - lag_rows) * period, 2, row - lag_rows)]))
        unit.advance_clock(period / SECOND / 2)
    return np.array(unit.values)


@pytest.mark.parametrize(("period", "lag_rows"), [(MINUTE, 3), (MINUTE, 0), (SECOND, 180)])
def test_rows_wait_for_a_steadily_lagging_sender(period, lag_rows):
    unit = Unit(period)
    values = send_with_lag(unit, period, lag_rows, lag_rows * 5 + 40)
    true_values = (np.array(unit.times) - T0) // period
    assert true_values[-1] == lag_rows * 4 + 39
    is_missing = np.isnan(values[:, 2])
    np.testing.assert_array_equal(values[~is_missing, 2], true_values[~is_missing])
    assert is_missing.sum() <= 5  # Before the lag is known.
    assert unit.lags == {"c": pytest.approx((lag_rows + 0.5) * period / SECOND, abs=1)}


def test_a_sender_that_lags_beyond_the_limit_is_missing():
    unit = Unit(max_lag=2 * MINUTE)
    values = send_with_lag(unit, MINUTE, 3, 40)
    assert len(values) == 40
    assert np.isnan(values[:, 2]).all()
    assert unit.lags == {"c": 210}


def test_rows_stop_waiting_for_a_lagging_sender_that_has_stopped():
    unit = Unit()
    send_with_lag(unit, MINUTE, 3, 30)
    unit.advance_clock(300)
    assert unit.times[-1] == T0 + 29 * MINUTE


@pytest.mark.parametrize("batch_size", [1, 100])
@pytest.mark.parametrize(
    ("last_values", "options", "held_row_count"),
    [
        ([5, 100, 100, 100], {}, 10),  # It repeats its value, so it is sent whether or not it changes.
        ([5, 100, 100, 100], {"on_change": True}, 10),
        ([*range(25), 100], {}, 10),  # Every sample has been complete.
        ([5, 6, 7, 100], {}, 30),
        ([*range(25), 100], {"on_change": True}, 30),
        ([5, 100, 100, 100], {"on_change": True, "has_session": True}, 30),
        ([5, 6, 7, 100], {"max_hold": 3 * MINUTE}, 3),
    ],
)
def test_a_periodic_tag_that_stops_arriving_is_missing(batch_size, last_values, options, held_row_count):
    unit, samples = Unit(**options), []
    for row in range(len(last_values) + 30):
        values = [row, -row, *last_values[row : row + 1]]
        samples.append([(T0 + row * MINUTE, column, value) for column, value in enumerate(values)])
    for batch in batched(samples, batch_size, strict=False):
        unit.add_readings(build_readings(chain.from_iterable(batch)))
        unit.advance_clock()
    expected = [*last_values, *[100] * held_row_count, *[NAN] * (30 - held_row_count)]
    np.testing.assert_array_equal(np.array(unit.values)[:, 2], expected)


def test_an_empty_sample_renews_held_values():
    unit = Unit()
    unit.add_samples(*range(T0, T0 + 30 * MINUTE, MINUTE))
    unit.add_readings(build_readings((T0 + row * MINUTE, HEARTBEAT, 0) for row in range(30, 60)))
    unit.advance_clock()
    assert unit.values == [[0, 1, 2]] * 60


def test_version_1_state_keeps_its_held_values_and_open_row():
    state = {"last_row": T0, "settled": T0, "newest": T0 + MINUTE, "since": T0, "recent": [[T0, 3]]}
    readings = build_readings([(T0, 0, 1), (T0, 1, 2), (T0, 2, 3), (T0 + MINUTE, 0, 9), (T0 + MINUTE, 1, 8)])
    unit = Unit()
    unit.stored = StoredAssembler(json.dumps(state | {"tags": TAGS, "subscribed": False}), readings.tobytes(), b"")
    unit.advance_clock()
    assert (unit.times, unit.values) == ([T0 + MINUTE], [[9, 8, 3]])


@pytest.mark.parametrize("period", [MINUTE, None])
@pytest.mark.parametrize("seed", range(4))
def test_the_steady_state_step_equals_the_general_one(period, seed):
    random, unit, timestamp, steady_count = np.random.default_rng(seed), Unit(period), T0, 0
    unit.cadence.required[2] = False
    for _ in range(300):
        step = random.choice(
            [MINUTE, SECOND, 0, -MINUTE, 10 * MINUTE, 2 * HOUR], p=[0.88, 0.03, 0.02, 0.02, 0.03, 0.02]
        )
        timestamp, unit.now = timestamp + int(step), unit.now + 60
        columns = [[0, 1, 2], [1, 0], [0, 2], [0, 1, 1], [0, 1, HEARTBEAT]][
            random.choice(5, p=[0.8, 0.11, *[0.03] * 3])
        ]
        readings = build_readings((timestamp, column, random.choice([1, 2, NAN])) for column in columns)
        assembler, row_count, after_break = (
            RowAssembler.load(unit.stored, TAGS),
            len(unit.times),
            random.random() < 0.02,
        )
        if after_break:
            assembler.mark_break(unit.now)
        before, row = assembler.save(), close_next_sample(assembler, readings, unit.cadence, unit.now)
        unit.add_readings(readings, after_break=after_break)
        assert assembler.save() == (unit.stored if row else before)
        if row:
            steady_count += 1
            assert row[0].tolist() == unit.times[row_count:]
            np.testing.assert_array_equal(row[1], unit.values[row_count:])
    assert 20 < steady_count < 290
