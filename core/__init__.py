"""Arrays and frames in, results out.

>>> model = train(read_history("history.csv"))
>>> model.save("unit.plantmap")
>>> scores = load("unit.plantmap").score(frame)
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from plantmap.core.common.errors import InputError
    from plantmap.core.diagnosis.explanation import explain, explain_example
    from plantmap.core.evaluation.metrics import evaluate
    from plantmap.core.history import History
    from plantmap.core.io.reader import read_history
    from plantmap.core.model.loading import load
    from plantmap.core.model.model import Model
    from plantmap.core.settings import Settings, ShutdownRule
    from plantmap.core.training.pipeline import train

__all__ = [
    "History",
    "InputError",
    "Model",
    "Settings",
    "ShutdownRule",
    "evaluate",
    "explain",
    "explain_example",
    "load",
    "read_history",
    "train",
]
_MODULES = (
    "common.errors",
    "settings",
    "history",
    "io.reader",
    "model.model",
    "training.pipeline",
    "model.loading",
    "diagnosis.explanation",
    "evaluation.metrics",
)


def __getattr__(name: str) -> Any:
    """Import `name` on first use, so that `plantmap --help` and `inspect` do not import numba."""
    if name in __all__:
        for module in _MODULES:
            if found := getattr(import_module(f"{__name__}.{module}"), name, None):
                return found
    raise AttributeError(name)


def __dir__() -> list[str]:
    return __all__
