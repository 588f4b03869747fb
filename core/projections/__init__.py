"""Registry of discriminant projections by the value of the `projection` setting."""

from plantmap.core.projections.alternatives import Apac, Lda, Lfda, Mmc, Mmda
from plantmap.core.projections.base import Projection
from plantmap.core.projections.bmwlda import Bmwlda

PROJECTIONS: dict[str, type[Projection]] = {
    "bmwlda": Bmwlda,
    "lda": Lda,
    "apac": Apac,
    "mmc": Mmc,
    "mmda": Mmda,
    "lfda": Lfda,
}
