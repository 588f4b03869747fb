"""Training settings. The defaults need no tuning."""

from dataclasses import field
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator
from pydantic_core import ArgsKwargs

from plantmap.core.common.arrays import Bools, Floats
from plantmap.core.common.serialization import Serializable
from plantmap.core.common.validation import validated_dataclass


def _convert_to_names(value: object) -> tuple[str, ...]:
    return tuple(map(str, value)) if isinstance(value, list | tuple) else (str(value),)


# Labels and tags may be numbers in a TOML file, and one name may stand for a list.
_Name = Annotated[str, BeforeValidator(str)]
_Label = Annotated[str, Field(min_length=1, max_length=60, pattern=r"^[^|`]+$")]
_Names = Annotated[tuple[str, ...], BeforeValidator(_convert_to_names)]


@validated_dataclass
class ShutdownRule(Serializable, kind="ShutdownRule"):
    """The unit is shut down while `tag` is below `below` or above `above`."""

    tag: str
    below: float | None = None
    above: float | None = None

    @model_validator(mode="after")
    def _require_limit(self) -> Self:
        if self.below is None and self.above is None:
            raise ValueError(f"the rule on tag {self.tag!r} needs a number for `below` or `above`")
        return self

    def is_shut_down(self, readings: Floats) -> Bools:
        """Return the mask of `readings` that meet the rule. NaN gives False, so a failed sensor is not a shutdown."""
        low = -np.inf if self.below is None else self.below
        high = np.inf if self.above is None else self.above
        return (readings < low) | (readings > high)


@validated_dataclass
class Settings(Serializable, kind="Settings"):
    """The options of `train`. `validate_settings` checks the names of methods against their registries."""

    map: str = "sumap"
    detector: str = "dynamic"
    projection: str = "bmwlda"  # what the self-organising map is trained on
    preset: str = "default"  # "paper" follows the papers wherever the default departs from them
    normal: _Name | None = None  # the label of healthy rows, where it is not `normal` or `0`
    modes: _Names = ()  # labels that are healthy operating modes, not faults
    quality: _Names = ()  # product-quality tags, for the multimode and kernel PLS detectors
    shutdown: ShutdownRule | None = None
    false_alarm_rate: Annotated[float, Field(ge=1e-5, le=0.2)] = 0.01
    adaptive: bool = True  # whether the baseline follows the plant
    inputs: _Names = ()  # tags that explain others and are never suspects
    # By tag, the smallest deviation that may alarm, in engineering units.
    min_deviation: dict[str, Annotated[float, Field(ge=0, allow_inf_nan=False)]] = field(default_factory=dict)
    alarm_budget: Annotated[float, Field(ge=0.01, le=1000)] = 1.0  # false process alarms a month
    calculated_tags: Annotated[dict[_Label, str], Field(max_length=100)] = field(default_factory=dict)  # by name
    limit_rules: Annotated[dict[_Label, str], Field(max_length=100)] = field(default_factory=dict)  # by alarm name
    neighbours: Annotated[int, Field(ge=2, le=500)] = 30
    min_dist: Annotated[float, Field(ge=0, le=1)] = 0.3
    kernel_components: Annotated[int, Field(ge=2, le=2000)] = 100  # of the paper preset
    certain_share: Annotated[float, Field(ge=0, le=1)] = (
        0.1  # of a class, nearest its centre, that the paper preset labels as certain
    )
    seed: Annotated[int, Field(ge=0, le=2**32 - 1)] = 0
    classifier: str = "linear"  # with the paper preset, the default is "label_assignment"

    @model_validator(mode="before")
    @classmethod
    def _apply_preset_classifier(cls, data: Any) -> Any:
        if isinstance(data, ArgsKwargs) and data.kwargs and "classifier" not in data.kwargs:
            return ArgsKwargs(
                data.args, data.kwargs | {"classifier": get_default_classifier(data.kwargs.get("preset"))}
            )
        return data


def get_default_classifier(preset: object) -> str:
    """Return the `classifier` that `preset` implies."""
    return "label_assignment" if preset == "paper" else "linear"
