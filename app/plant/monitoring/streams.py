"""Restores a unit's live stream, which holds its current baseline, from the workspace."""

from plantmap.app.plant.storage.database import EARLIEST
from plantmap.app.plant.storage.scores import Columns
from plantmap.app.plant.storage.units import Unit
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.core.common.arrays import Floats, Ints
from plantmap.core.history import History
from plantmap.core.model.stream import Stream

WARM_UP_ROWS = 200
CHECKPOINT_ROWS = 100  # saving a stream costs more than scoring a row, so later rows are replayed at restart


def restore_stream(workspace: Workspace, unit: Unit, until: int) -> Stream:
    """Return the stream of the active version of `unit` after its newest scored sample, at the timestamp `until`.

    A version that scored that sample continues exactly. Any other starts from its last checkpoint, if it has one, and
    reads up to WARM_UP_ROWS samples, so that it detects a fault in progress.
    """
    model, checkpoint = workspace.versions.load_model(unit), workspace.scores.get_checkpoint(unit)
    saved, saved_time, was_learning = checkpoint or (None, EARLIEST, unit.learning)
    stream = model.stream(saved, learn=was_learning, all_maps=True)
    times, values = workspace.samples.read_values(unit, saved_time + 1, until, WARM_UP_ROWS, model.tags, newest=True)
    if len(times):
        score_samples(stream, times, values)
    stream.set_learning(unit.learning)
    return stream


def score_samples(stream: Stream, times: Ints, stored_values: Floats) -> tuple[Floats, Columns, Floats]:
    """Score the `stored_values` (rows, tags) of the model's tags at `times`. After an error, discard `stream`.

    Return the values with their calculated tags, the score columns, and the expected values and half widths
    (2, rows, monitored).
    """
    values = stream.model.select_values(History(stored_values, stream.model.tags))
    columns, bands = stream.score_values(values, times / 1e6, with_bands=True)
    assert bands is not None
    return values, columns, bands
