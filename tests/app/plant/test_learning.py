import numpy as np
import pytest

from plantmap.app.plant.monitoring.learning import get_learning_status, resume_learning, switch_learning
from plantmap.app.plant.monitoring.scoring import Scorer
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.core.common.errors import InputError
from plantmap.core.simulators import SIMULATORS
from tests.support.plant_fixtures import START, add_unit
from tests.support.simulated_plants import train_with_som

pytestmark = pytest.mark.slow

Process = SIMULATORS["air"]


@pytest.fixture(scope="module")
def model():
    return train_with_som(Process.record(400, 1), detector="kpls")


class Server:
    """The in-memory state of one server process."""

    def __init__(self, directory):
        self.workspace = Workspace(directory)
        self.scorer = Scorer(self.workspace)

    def get_unit(self, name):
        return self.workspace.units.get(name)

    def score(self, name, values, first_row):
        times = START + round(Process.period * 1e6) * (first_row + np.arange(len(values)))
        self.workspace.samples.append(self.get_unit(name), times, Process.tags, values)
        while self.scorer.score_round():
            pass
        assert not self.scorer.errors
        return self.workspace.scores.read_last(self.get_unit(name), len(values))

    def get_learning_status(self, name):
        return get_learning_status(self.workspace, self.get_unit(name))


def test_learned_parameters_survive_a_restart(workspace, model):
    rows, server = Process.record(900, 2).values, Server(workspace.directory)
    for name in ("restarted", "uninterrupted", "fixed"):
        unit = add_unit(workspace, name, model)
        assert server.get_learning_status(name) == "off"
        switch_learning(workspace, unit, name != "fixed", "a test")
        server.score(name, rows[:790], 0)
        server.score(name, rows[790:800], 790)  # too few for a checkpoint
    uninterrupted, fixed = (server.score(name, rows[800:], 800) for name in ("uninterrupted", "fixed"))
    restarted = Server(workspace.directory).score("restarted", rows[800:], 800)

    def get_spe_ratios(scores):
        return [score["spe"] / score["spe_limit"] for score in scores]

    assert server.get_learning_status("restarted") == "on"
    np.testing.assert_allclose(get_spe_ratios(restarted), get_spe_ratios(uninterrupted), rtol=1e-6)
    assert not np.allclose(get_spe_ratios(restarted)[:10], get_spe_ratios(fixed)[:10], rtol=1e-3)


def test_learning_stays_suspended_across_a_restart_until_resumed(workspace, model):
    healthy, faulty = Process.record(60, 3).values, Process.record(60, 4, "NO2-3 reads high").values
    switch_learning(workspace, add_unit(workspace, "one", model), True, "a test")
    Server(workspace.directory).score("one", faulty, 0)
    server = Server(workspace.directory)
    server.score("one", healthy[:20], 60)
    assert server.get_learning_status("one") == "suspended"
    resume_learning(workspace, server.get_unit("one"), "a test")
    assert server.get_learning_status("one") == "waiting"
    server.score("one", healthy[20:40], 80)
    assert server.get_learning_status("one") == "on"
    assert Server(workspace.directory).score("one", healthy[40:], 100)[-1]["learning"] == "on"


def test_other_detectors_cannot_learn(workspace, unit):
    with pytest.raises(InputError, match="kernel PLS"):
        switch_learning(workspace, unit, True, "a test")
