import pickle

import numpy as np
import pytest

from plantmap.core.common.concurrency import map_in_threads
from plantmap.core.diagnosis.signatures import Signature, build_incidence_matrix, signature
from tests.support.simulated_plants import add_bias, simulate_plant, standardise_frame, train_with_som


@pytest.fixture(scope="module", params=["kpls", "dynamic"])
def model(request):
    return train_with_som(simulate_plant(400, 0), detector=request.param)


def make_biased_row(model, bias_sigmas, tag="TI-103"):
    return standardise_frame(model, add_bias(simulate_plant(50, 1, len(model.tags)), tag, bias_sigmas))[0]


@pytest.mark.parametrize("scheme", ["leave-one-out", "cyclic"])
def test_biased_sensor_matches_its_column(model, scheme):
    result = signature(model, make_biased_row(model, 4), scheme=scheme)
    assert result.exact == result.likeliest == "TI-103"
    assert result.observed.tolist() == ["TI-103" not in omitted for omitted in result.omitted]
    assert "TI-103 exactly" in result.sentence


def test_normal_row_isolates_no_sensor(model):
    result = signature(model, make_biased_row(model, 0))
    assert (result.alarms, result.exact, result.likeliest) == (False, None, None)


def test_missing_tag_is_not_a_candidate(model):
    result = signature(model, make_biased_row(model, 4), missing=["TI-100"])
    assert "TI-100" not in result.tags
    assert result.likeliest == "TI-103"


def test_ranking_identifies_sensor_without_exact_match():
    omitted = (("a",), ("b",), ("c",))
    result = Signature(
        ("a", "b", "c"), omitted, build_incidence_matrix(3, "leave-one-out"), np.array([0.9, 0.2, 5.0]), 4.0
    )
    assert (result.exact, result.likeliest) == (None, "b")
    assert result.sentence == "No signature matches exactly. Leaving out b ends the alarm, as does leaving out a."


@pytest.mark.slow
def test_matrix_has_top_12_suspects_at_200_tags():
    model = train_with_som(simulate_plant(300, 0, 200), detector="pca")
    result = signature(model, make_biased_row(model, 8, "TI-250"))
    assert result.theoretical.shape == (12, 12)
    assert result.likeliest == "TI-250"
    excluded_tag = next(tag for tag in model.tags if tag not in result.tags)
    assert {excluded_tag, "TI-250"} < set(
        signature(model, make_biased_row(model, 8, "TI-250"), suspects=[excluded_tag]).tags
    )


@pytest.mark.parametrize(("tag_count", "model_count"), [(1, 0), (2, 2)])
def test_signature_supports_one_or_two_tags(tag_count, model_count):
    model = train_with_som(simulate_plant(200, 0, tag_count), detector="pca")
    result = signature(model, make_biased_row(model, 20, "TI-100"), scheme="cyclic")
    assert result.theoretical.shape == (model_count, model_count)
    assert result.likeliest == ("TI-100" if model_count else None)
    assert result.sentence


def test_concurrent_callers_fit_the_partial_models_once():
    model, fits = train_with_som(simulate_plant(300, 0), detector="pca"), []

    def run_fit(fit):
        fits.append(fit)
        return pickle.loads(pickle.dumps(fit))()

    row = make_biased_row(model, 4)
    results = map_in_threads(lambda _: signature(model, row, run_fit=run_fit), range(3))
    assert len(fits) == 1
    assert [result.likeliest for result in results] == ["TI-103"] * 3
