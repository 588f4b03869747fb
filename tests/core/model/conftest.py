import pytest

from plantmap.core import train
from plantmap.core.simulators import SIMULATORS

Reactor = SIMULATORS["reactor"]


@pytest.fixture(scope="session")
def labelled_model():
    """The reactor with its eight taught faults."""
    return train(Reactor.training_history())


@pytest.fixture(scope="session")
def unlabelled_model():
    """The reactor, from unlabelled normal running."""
    return train(Reactor.record(2000, seed=1).to_frame().drop(columns="label"))
