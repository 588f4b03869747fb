"""Demo units: a simulator with a model that is bundled or trained on first use."""

from importlib.resources import files
from pathlib import Path

from plantmap.app.plant.common.roles import SYSTEM_ACTOR
from plantmap.app.plant.storage.jobs import TrainingRequest
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.app.plant.training.activation import activate_version
from plantmap.app.plant.training.launcher import start_job
from plantmap.app.plant.training.training_data import build_simulator_entry
from plantmap.core import load
from plantmap.core.common.errors import InputError
from plantmap.core.simulators import SIMULATORS

BUNDLED_DATA_DIRECTORY = Path(str(files("plantmap.data")))
# Each simulator demonstrates one detector.
DETECTOR_BY_DEMO = {"furnace": "multimode", "reactor4": "kpls", "air": "kpls", "five": "partitioned"}
# Example operator advice, by demo and state.
DEMO_ADVICE = {
    "reactor": {
        "coolant too warm": "Check the chiller and its set point.",
        "coolant too cold": "Check the chiller and its set point.",
        "feed too warm": "Check the feed preheater.",
        "feed too strong": "Check the feed's dilution, and ask for a sample.",
        "feed flow high": "Check the feed valve and its flow controller.",
        "fouling": "Watch how much coolant flow is left, and plan a clean of the jacket.",
        "catalyst decay": "Check the product's quality, and tell the process engineer.",
        "temperature sensor high": "Compare with the local gauge, and have the sensor calibrated.",
    }
}


def add_demo(workspace: Workspace, name: str) -> None:
    """Ensure that `workspace` has the demo `name`, with a model or a running training job."""
    if name not in SIMULATORS:
        raise InputError(f"There is no demo called {name}. Choose from: {', '.join(SIMULATORS)}.")
    unit = workspace.units.find(name)
    if unit is None:
        SIMULATORS[name](0)  # raises if its data is not installed, before the unit is created
        unit = workspace.units.add(name, "demo", {"simulator": name})
    if unit.source != "demo":
        raise InputError(f"This workspace has a unit called {name} that is not the demo. Use another --workspace.")
    job = workspace.jobs.find_latest_training(name)
    if unit.version or (job and job.is_open and job.process):
        return
    if (model_file := BUNDLED_DATA_DIRECTORY / f"{name}.plantmap").exists():
        file = workspace.versions.write_file(load(model_file))
        data = [build_simulator_entry(name)]
        activate_version(workspace, unit, workspace.versions.add(unit, file, SYSTEM_ACTOR, data).number)
        for state, advice in DEMO_ADVICE.get(name, {}).items():
            workspace.advice.set(unit, state, advice)
        return
    settings = {"detector": DETECTOR_BY_DEMO[name]} if name in DETECTOR_BY_DEMO else {}
    job = workspace.jobs.add(TrainingRequest(name, SYSTEM_ACTOR, simulator=name, settings=settings, activate=True))
    start_job(workspace, job.id)


def add_sample_files(workspace: Workspace) -> None:
    """Add the bundled CSV histories to the uploads of `workspace`."""
    existing_names = {upload.name for upload in workspace.uploads.list_all()}
    for file in sorted(BUNDLED_DATA_DIRECTORY.glob("*.csv")):
        if file.name not in existing_names:
            with file.open("rb") as content:
                workspace.uploads.add(file.name, content)
