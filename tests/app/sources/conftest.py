import pytest

from plantmap.app.plant.runtime.demos import BUNDLED_DATA_DIRECTORY
from plantmap.app.plant.runtime.plant import Plant
from plantmap.app.plant.sources import supervisor
from plantmap.app.plant.sources.config import SourceSetup
from plantmap.app.plant.sources.rows import assembly
from plantmap.app.plant.sources.setup import add_unit, prepare_connection, try_connection
from tests.support.plant_fixtures import reactor_model, readings, workspace  # noqa: F401
from tests.support.running_unit import RunningUnit


@pytest.fixture
def start_unit(workspace, monkeypatch):  # noqa: F811
    """A function that takes the arguments of `SourceSetup`."""
    monkeypatch.setattr(supervisor, "RETRY_SECONDS", 0.2)
    monkeypatch.setattr(assembly, "GRACE_SECONDS", 0.5)
    with Plant(workspace).run_loops() as plant:

        def start(address, name="one", **options):
            setup = SourceSetup(str(address), **options)
            return RunningUnit(
                plant, add_unit(workspace, name, BUNDLED_DATA_DIRECTORY / "reactor.plantmap", setup, "a test")
            )

        yield start


@pytest.fixture
def try_source(workspace, reactor_model):  # noqa: F811
    """A function that tests the connection for the arguments of `SourceSetup`."""

    def try_setup(*arguments, **options):
        setup = SourceSetup(*arguments, **options)
        return try_connection(*prepare_connection(workspace, setup, reactor_model), reactor_model)

    return try_setup
