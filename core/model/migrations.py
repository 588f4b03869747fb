"""Migrations of the model file's JSON tree from each released format version to the next."""

from collections.abc import Callable
from typing import Any

_VERSION_1_KINDS = {
    "Rows": "FeatureBlock",
    "NormalRows": "ReferenceData",
    "Confidence": "ConfidenceCalibrator",
    "KernelComponents": "KernelPca",
    "Gaussians": "ClassGaussians",
    "Likenesses": "NoveltyModel",
    "StateRecogniser": "LinearStateClassifier",
    "Components": "PrincipalComponents",
    "Charts": "PcaControlCharts",
    "Levels": "StaticGaussianModel",
    "Relations": "ResidualModel",
    "Place": "ModeGaussian",
    "Blame": "ContributionModel",
    "Jumps": "LevelShiftDetector",
    "Examples": "TrainingExamples",
}
# A field that maps to None is no longer stored.
_VERSION_1_FIELDS: dict[str, dict[str, str | None]] = {
    "Rows": {"surprise": "prediction_distance"},
    "SelfOrganisingMap": {
        "unit_regions": "unit_classes",
        "landing": "is_in_patch",
        "tilts": "offset_directions",
        "sites": None,
    },
    "Sumap": {"firsts": "class_offsets", "curve": "curve_parameters"},
    "LabelAssignment": {"modes": "mode_count"},
    "FaultTests": {"usual": "normal_log_odds", "quick_limits": "fast_limits"},
    "Gaussians": {"judged": "axis_count"},
    "Ewma": {"rest": "initial"},
    "StateRecogniser": {
        "running": "running_features",
        "modes": "mode_count",
        "sites": "class_centres",
        "tests": "fault_tests",
        "likenesses": "novelty_model",
        "confidence": "calibrator",
    },
    "Components": {"kept": "is_retained"},
    "Relations": {"levels": "static_model"},
    "KplsDetector": {"count": "component_count", "rate": "false_alarm_rate"},
    "MultimodeDetector": {
        "names": "mode_names",
        "places": "mode_gaussians",
        "common": "common_subspace",
        "specifics": "specific_subspaces",
    },
    "Blame": {"compass": None},
    "Jumps": {"sizes": "thresholds"},
    "SensorHealth": {"longest_flat": "max_flat_rows", "rests": "end_stops"},
    "Baseline": {
        "health": "sensor_health",
        "alive": "is_alive",
        "relations": "residual_model",
        "jumps": "level_shift_detector",
    },
    "Examples": {"regions": "class_indices"},
    "Model": {
        "region_names": "class_names",
        "region_states": "class_states",
        "recogniser": "classifier",
        "blame": "contribution_model",
    },
}


def _migrate_version_1(node: Any) -> Any:
    """Rename the kinds and fields of format version 1 throughout `node`."""
    match node:
        case {"kind": kind, "fields": fields}:
            names = _VERSION_1_FIELDS.get(kind, {})
            renamed = {
                key: _migrate_version_1(value) for name, value in fields.items() if (key := names.get(name, name))
            }
            renamed |= {"adaptive": False} if kind == "Settings" else {}
            return {"kind": _VERSION_1_KINDS.get(kind, kind), "fields": renamed}
        case {"dict": items}:
            return {"dict": {key: _migrate_version_1(value) for key, value in items.items()}}
        case list():
            return [_migrate_version_1(item) for item in node]
    return node


_MIGRATIONS: list[Callable[[Any], Any]] = [_migrate_version_1]
FORMAT_VERSION = len(_MIGRATIONS) + 1


def migrate_tree(tree: Any, version: int) -> Any:
    """Convert `tree` from format `version` to `FORMAT_VERSION`."""
    for migration in _MIGRATIONS[version - 1 :]:
        tree = migration(tree)
    return tree
