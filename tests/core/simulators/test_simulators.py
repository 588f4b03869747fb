import numpy as np
import pytest

from plantmap.core.common.errors import InputError
from plantmap.core.simulators import SIMULATORS
from plantmap.core.simulators.furnace import Furnace
from plantmap.core.simulators.reactor import Reactor

every_simulator = pytest.mark.parametrize("simulator_class", SIMULATORS.values(), ids=SIMULATORS)


@every_simulator
def test_rows_do_not_depend_on_batching(simulator_class):
    def simulate_batches(batch_sizes):
        simulator, parts = simulator_class(3), []
        for fault in (None, *list(simulator_class.faults)[-4:]):
            if fault:
                simulator.inject(fault)
            parts += [simulator.advance(row_count) for row_count in batch_sizes]
        return np.concatenate(parts)

    np.testing.assert_allclose(simulate_batches([1, 0, 7, 22]), simulate_batches([30]), rtol=1e-12)


@every_simulator
def test_record_has_labels_and_timestamps(simulator_class):
    fault = next(iter(simulator_class.faults))
    history = simulator_class.record(50, 1, fault, fault_from=20)
    assert history.values.shape == (50, len(simulator_class.tags))
    assert list(history.labels) == ["normal"] * 20 + [fault] * 30
    assert history.period == pytest.approx(simulator_class.period)
    assert set(history.descriptions) == set(simulator_class.tags)
    assert {tag for fault in simulator_class.faults.values() for tag in fault.tags} <= set(simulator_class.tags)
    np.testing.assert_array_equal(history.values[:20], simulator_class.record(20, 1).values)


@every_simulator
def test_training_history_contains_taught_faults_in_separate_runs(simulator_class):
    runs = simulator_class.training_history()
    taught = {name for name, fault in simulator_class.faults.items() if fault.taught}
    assert {label for run in runs for label in run.labels} == {"normal", *taught}
    assert all(runs[index].times[-1] < runs[index + 1].times[0] for index in range(len(runs) - 1))


@every_simulator
def test_invalid_fault_or_mode_is_rejected(simulator_class):
    with pytest.raises(InputError, match=next(iter(simulator_class.faults))):
        simulator_class().inject("nonexistent")
    with pytest.raises(InputError, match=r"mode must be .* got 'nonexistent'"):
        simulator_class().set_mode("nonexistent")


@pytest.mark.parametrize("name", ["reactor4", "air"])
def test_sensor_bias_shifts_only_its_tag_by_30_percent_of_range(name):
    simulator_class = SIMULATORS[name]
    normal_values = simulator_class.record(500, 5).values
    for column, tag in enumerate(simulator_class.tags):
        bias = (simulator_class.record(500, 5, f"{tag} reads high").values - normal_values).mean(axis=0) / np.ptp(
            normal_values, axis=0
        )
        assert np.flatnonzero(bias).tolist() == [column]
        assert bias[column] == pytest.approx(0.3, rel=0.5)


def test_reactor_maintains_steady_state():
    nominal = [0.03724, 402.35, 345.44, 0.6, 100, 100, 1, 15, 320, 300]
    np.testing.assert_allclose(Reactor(0).advance(20_000).mean(axis=0), nominal, rtol=0.003)


@pytest.mark.parametrize("fault", Reactor.faults)
def test_reactor_fault_affects_its_tag_until_cleared(fault):
    reactor = Reactor(1)
    normal_values = reactor.advance(3000)

    def measure_deviation():
        z = (reactor.advance(1500)[700:] - normal_values.mean(axis=0)) / normal_values.std(axis=0)
        return np.sqrt((z**2).mean(axis=0))

    reactor.inject(fault)
    assert measure_deviation()[Reactor.tags.index(Reactor.faults[fault].tags[0])] > 2.5
    reactor.clear()
    assert measure_deviation().max() < 1.5


def test_drift_stops_after_three_minutes():
    feed = Reactor.record(3000, 0, "feed too strong").values[:, Reactor.tags.index("CAF")]
    assert [feed[125:175].mean(), feed[300:400].mean(), feed[2900:].mean()] == pytest.approx([1.045, 1.09, 1.09], 0.006)


def test_high_throughput_mode_changes_set_points_without_fault():
    reactor = Reactor(0)
    reactor.set_mode("high throughput")
    settled = dict(zip(Reactor.tags, reactor.advance(1500)[500:].mean(axis=0), strict=True))
    assert (settled["QF"], settled["h"], settled["T"]) == pytest.approx((120, 0.7, 406.35), rel=0.003)
    assert reactor.fault is None


def test_reactor_is_stable_for_two_days_of_random_faults():
    generator, reactor = np.random.default_rng(0), Reactor(0)
    for _ in range(2400):
        reactor.set_mode(Reactor.modes[generator.integers(2)])
        if generator.random() < 0.2:
            reactor.clear()
        else:
            reactor.inject(list(Reactor.faults)[generator.integers(len(Reactor.faults))])
        temperature = reactor.advance(generator.choice([1, 10, 70, 400]))[:, 1]
        assert (np.abs(temperature - 404) < 15).all()


def test_furnace_alternates_until_mode_is_set():
    furnace = Furnace(0)
    currents = furnace.advance(2200)[:, :3].mean(axis=1)
    assert ((currents > 11) == Furnace.scheduled_modes(2200)).mean() > 0.95
    assert furnace.mode == "high power"
    furnace.set_mode("low power")
    assert furnace.advance(3000)[:, 3].mean() == pytest.approx(1500, abs=5)
