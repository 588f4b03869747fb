"""Loading and validation of a model file."""

from os import PathLike
from pathlib import Path

# Importing a class registers its stored kind.
from plantmap.core import classifiers, detectors, maps  # noqa: F401
from plantmap.core.common.errors import InputError
from plantmap.core.common.kernels import interpret_small_job
from plantmap.core.common.serialization import SchemaError
from plantmap.core.model.model import Model
from plantmap.core.model.persistence import read_archive


def load(path: str | PathLike[str]) -> Model:
    """Return the model that `Model.save` wrote to `path`. Raise `InputError` if it is damaged or inconsistent."""
    if not Path(path).is_file():
        raise InputError(f"There is no model file at {path}.")
    try:
        model = read_archive(path, Path(path).name)
        model.validate()  # compiled kernels do not check their indices
        # Score a few rows, so that any remaining inconsistency fails now and not during monitoring.
        blocks = [model.examples.values[rows] for rows in ([0, 1], [-3, -2, -1])]
        with interpret_small_job(blocks):
            stream = model.stream(all_maps=True)
            for values in blocks:
                stream.score_values(values, None)
    except InputError:
        raise
    except SchemaError as error:
        raise InputError(f"{Path(path).name} is damaged: {error}.") from error
    except PermissionError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except Exception as error:
        raise InputError(f"{Path(path).name} is damaged, or is not a Plantmap model file.") from error
    return model
