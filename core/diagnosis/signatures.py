"""Fault signatures of the kernel PLS paper: the alarm pattern of partial models that each omit one or two tags.

The models are those of `plantmap.core.detectors.kpls`.
"""

import operator
import threading
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Literal

import numpy as np
from cachetools import LRUCache, cached

from plantmap.core.common.arrays import Bools, Floats
from plantmap.core.common.concurrency import limit_blas_threads
from plantmap.core.common.formatting import format_list
from plantmap.core.detectors.components import SPE
from plantmap.core.detectors.kpls.detector import KplsDetector
from plantmap.core.detectors.kpls.kernel_pls import KernelPls
from plantmap.core.detectors.kpls.tuning import select_component_count, select_outputs
from plantmap.core.detectors.limits import MIN_LIMIT, compute_box_limit, compute_out_of_fold, sample_training_rows
from plantmap.core.detectors.multimode.specific_subspace import ModeGaussian

if TYPE_CHECKING:
    from plantmap.core.model.model import Model

Scheme = Literal["leave-one-out", "cyclic"]
type OmittedTags = tuple[int, ...]
type PartialModel = tuple[KernelPls, float]  # with its SPE limit
type FittedModels = dict[OmittedTags, PartialModel]
type FitRunner = Callable[[Callable[[], FittedModels]], FittedModels]  # calls a picklable function

MAX_TAGS_IN_FULL = 18
MAX_CANDIDATE_TAGS = 12
MAX_ROWS = 500
MAX_CACHED_PARTIAL_MODELS = 64  # for each model; one takes up to 1 MB
MAX_CACHED_MODELS = 16
UNTUNED_EXPONENT = 7

_fitting_lock = threading.Lock()  # concurrent callers would fit the same partial models
_cache_lock = threading.Lock()  # separate, so that a cached result waits for no fit


@dataclass(frozen=True, eq=False)
class Signature:
    """The theoretical and observed alarm patterns for one row."""

    tags: tuple[str, ...]  # the matrix's columns: every tag, or the top suspects if there are many
    omitted: tuple[tuple[str, ...], ...]  # the matrix's rows: the tags that each partial model omits
    theoretical: Bools  # (models, tags): whether the model should alarm if that sensor is faulty
    ratios: Floats  # (models,): each partial model's SPE divided by its limit
    full_ratio: float  # the same for the model of all tags

    @property
    def observed(self) -> Bools:
        return self.ratios > 1

    @property
    def alarms(self) -> bool:
        return self.full_ratio > 1

    @property
    def exact(self) -> str | None:
        """The tag whose column equals `observed`, or None. Always None if the full model does not alarm."""
        matches = np.flatnonzero((self.theoretical == self.observed[:, None]).all(axis=0))
        return self.tags[matches[0]] if self.alarms and len(matches) == 1 else None

    @property
    def ranked(self) -> tuple[tuple[str, float], ...]:
        """Each tag with the largest ratio among the models that omit it, in ascending order (most likely first)."""
        remaining_ratio = np.where(self.theoretical, 0, self.ratios[:, None]).max(axis=0, initial=0)
        return tuple(
            (self.tags[tag], float(remaining_ratio[tag])) for tag in np.argsort(remaining_ratio, kind="stable")
        )

    @property
    def likeliest(self) -> str | None:
        """The first tag of `ranked`, or None if the full model does not alarm."""
        return self.ranked[0][0] if self.alarms and self.tags else None

    @property
    def sentence(self) -> str:
        if not self.tags:
            return "There are too few tags with a reading to isolate a sensor."
        if not self.alarms:
            return "The model of all tags is within its limit, so there is no sensor to isolate."
        if self.exact:
            return f"The signature matches {self.exact} exactly: only the models that read it alarm."
        top_tag = self.ranked[0][0]
        if clearing_tags := [tag for tag, remaining_ratio in self.ranked if remaining_ratio <= 1]:
            others = f", as does leaving out {format_list(clearing_tags[1:], last='or')}" if clearing_tags[1:] else ""
            return f"No signature matches exactly. Leaving out {top_tag} ends the alarm{others}."
        return f"No single sensor explains this, so it may be the process. Leaving out {top_tag} helps most."


def build_incidence_matrix(tag_count: int, scheme: Scheme) -> Bools:
    """Return a (`tag_count`, `tag_count`) matrix: whether each partial model of `scheme` uses each tag."""
    omitted = np.eye(tag_count, dtype=bool)
    if scheme == "cyclic" and tag_count > 2:  # with two tags, a model that omits both would have no input
        omitted |= np.roll(omitted, 1, axis=1)
    return ~omitted


@dataclass(frozen=True, eq=False)
class PartialModels:
    """Kernel PLS models of the normal rows `z` (rows, tags) that omit some tags. Each is fitted on first use."""

    z: Floats
    tags: Sequence[str]
    width_per_tag: float
    false_alarm_rate: float
    max_tags_in_full: int = MAX_TAGS_IN_FULL  # with more tags, only the top suspects are candidates
    _cache: LRUCache[OmittedTags, PartialModel] = field(
        init=False, default_factory=lambda: LRUCache(MAX_CACHED_PARTIAL_MODELS)
    )

    def compute_signature(
        self,
        row: Floats,
        scheme: Scheme = "leave-one-out",
        suspects: Collection[str] = (),
        run_fit: FitRunner = operator.call,
    ) -> Signature:
        """Return the signature of the standardised `row` (tags,) under `scheme`.

        NaN marks a missing tag, which is not a candidate. Tags in `suspects` are preferred as candidates.
        """
        missing = np.isnan(row)[None]
        imputed = self._gaussian.impute_missing(np.nan_to_num(row)[None], missing)
        z = imputed * self._gaussian.scale + self._gaussian.mean
        candidates = np.flatnonzero(~missing[0])
        if len(candidates) > self.max_tags_in_full:
            contributions = (imputed[0] @ self._gaussian.precision) ** 2 / self._gaussian.precision.diagonal()
            contributions[[tag in suspects for tag in self.tags]] = np.inf
            candidates = np.sort(candidates[np.argsort(-contributions[candidates])[:MAX_CANDIDATE_TAGS]])
        candidates = candidates if len(candidates) > 1 else candidates[:0]
        matrix = build_incidence_matrix(len(candidates), scheme)
        omissions = [tuple(candidates[~uses_tag].tolist()) for uses_tag in matrix]
        models = self.get_partial_models([(), *omissions], run_fit)
        ratios = np.array([_compute_spe_ratio(models[omitted], z, missing, omitted) for omitted in ((), *omissions)])
        names = [tuple(self.tags[tag] for tag in group) for group in (candidates.tolist(), *omissions)]
        return Signature(names[0], tuple(names[1:]), matrix, ratios[1:], float(ratios[0]))

    @cached_property
    def _gaussian(self) -> ModeGaussian:
        return ModeGaussian.fit(self.z)

    def get_partial_models(self, omissions: Sequence[OmittedTags], run_fit: FitRunner = operator.call) -> FittedModels:
        """Return the partial model for each of `omissions`, from an LRU cache or else fitted through `run_fit`."""
        keys = {(), *omissions}
        if len(models := self._get_cached_models(keys)) < len(keys):
            with _fitting_lock:
                models |= self._get_cached_models(keys)
                if unfitted := keys - models.keys():
                    uncached_copy = replace(self)  # `run_fit` may pickle it
                    models |= run_fit(partial(uncached_copy._fit_partial_models, unfitted, models.get(())))
                    with _cache_lock:
                        self._cache.update(models)
        return {omitted: models[omitted] for omitted in omissions}

    def _get_cached_models(self, omissions: Collection[OmittedTags]) -> FittedModels:
        with _cache_lock:
            return {omitted: self._cache[omitted] for omitted in omissions if omitted in self._cache}

    @limit_blas_threads()
    def _fit_partial_models(self, omissions: Collection[OmittedTags], full_model: PartialModel | None) -> FittedModels:
        """Return the partial models of `omissions`. They may depend on `full_model`, which is fitted if it is None."""
        full_model = full_model or self._fit_partial_model(())
        return {
            omitted: self._fit_partial_model(omitted, full_model) if omitted else full_model for omitted in omissions
        }

    def _fit_partial_model(self, omitted: OmittedTags, full_model: PartialModel | None = None) -> PartialModel:
        z = np.delete(self.z, omitted, axis=1)
        outputs, width = select_outputs(z, np.zeros(z.shape[1], dtype=bool)), self.width_per_tag * z.shape[1]
        has_many_tags = len(self.tags) > self.max_tags_in_full
        if has_many_tags and full_model:
            # Omitting one of many tags changes little, so reuse the full model's component count.
            component_count = full_model[0].rotations.shape[1]
            spe = compute_out_of_fold(
                len(z),
                lambda training_rows, held_out_rows: KernelPls.fit(
                    z[training_rows], outputs[training_rows], width, component_count
                ).compute_statistics(z[held_out_rows]),
                3,
            )[:, SPE]
        else:
            component_count, _, spe = select_component_count(
                z, outputs, width, self.false_alarm_rate, folds=3 if has_many_tags else 5
            )
        limit = max(float(compute_box_limit(spe, self.false_alarm_rate)), MIN_LIMIT * 2 / width)
        return KernelPls.fit(z, outputs, width, component_count), limit


def _compute_spe_ratio(partial_model: PartialModel, z: Floats, missing: Bools, omitted: OmittedTags) -> float:
    model, limit = partial_model
    z, missing = np.delete(z, omitted, axis=1), np.delete(missing, omitted, axis=1)
    return model.compute_statistics(model.impute_missing(z, missing))[0, SPE] / limit


@cached(LRUCache(MAX_CACHED_MODELS), lock=threading.Lock())
def _build_partial_models(model: Model) -> PartialModels:
    detector, tags = model.detector, model.monitored
    width = detector.model.width / len(tags) if isinstance(detector, KplsDetector) else 2.0**UNTUNED_EXPONENT
    return PartialModels(sample_training_rows(model.reference, MAX_ROWS), tags, width, model.settings.false_alarm_rate)


@limit_blas_threads()
def signature(
    model: Model,
    z: Floats,
    *,
    scheme: Scheme = "leave-one-out",
    missing: Collection[str] = (),
    suspects: Collection[str] = (),
    run_fit: FitRunner = operator.call,
) -> Signature:
    """Return the fault signature of the standardised row `z` (tags,), for any detector of `model`.

    `scheme` selects the tags that each partial model omits. Tags in `missing` are not candidates. Tags in `suspects`
    always get a column, because a single row may not identify them among hundreds of tags. Partial models are fitted
    on first use, which takes a second or two; `run_fit` may do that in another process.
    """
    row = np.where([tag in missing for tag in model.monitored], np.nan, z)
    return _build_partial_models(model).compute_signature(row, scheme, suspects, run_fit)
