"""The registry of detectors, by the value of the `detector` setting."""

from plantmap.core.detectors.base import Detector
from plantmap.core.detectors.dynamic import DynamicDetector
from plantmap.core.detectors.kpls.detector import KplsDetector
from plantmap.core.detectors.multimode.detector import MultimodeDetector
from plantmap.core.detectors.partitioned import PartitionedDetector
from plantmap.core.detectors.pca import PcaDetector

DETECTORS: dict[str, type[Detector]] = {
    "dynamic": DynamicDetector,
    "pca": PcaDetector,
    "partitioned": PartitionedDetector,
    "kpls": KplsDetector,
    "multimode": MultimodeDetector,
}
