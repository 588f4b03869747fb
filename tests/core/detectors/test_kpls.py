import numpy as np
import pandas as pd
import pytest
from sklearn.cross_decomposition import PLSRegression

from plantmap.core import InputError
from plantmap.core.detectors.kpls.kernel_pls import KernelPls, compute_gaussian_kernel, fit_linear_pls
from plantmap.core.detectors.kpls.tuning import run_tabu_search
from tests.support.simulated_plants import add_bias, simulate_plant, train_with_som

Z, NEW = (simulate_plant(rows, seed, tags=4).to_numpy() - 50 for rows, seed in ((60, 0), (20, 1)))


def compute_plain_kpls_spe(z, new, width, count):
    """Kernel PLS as textbooks give it, by deflating the whole centred kernel matrix."""
    kernel, centring = compute_gaussian_kernel(z, z, width), np.eye(len(z)) - 1 / len(z)
    centred = centring @ kernel @ centring
    left, outputs, t, u = centred, z - z.mean(axis=0), [], []
    for _ in range(count):
        u.append(outputs @ np.linalg.eigh(outputs.T @ left @ outputs)[1][:, -1])
        t.append(left @ u[-1] / np.linalg.norm(left @ u[-1]))
        deflation = np.eye(len(z)) - np.outer(t[-1], t[-1])
        left, outputs = deflation @ left @ deflation, deflation @ outputs
    t, u, raw = np.array(t), np.array(u), compute_gaussian_kernel(new, z, width)
    against = (raw - kernel.mean(axis=0)) @ centring
    rebuilt = np.linalg.solve(u @ centred @ t.T, u @ against.T).T @ t
    return 1 - 2 * raw.mean(axis=1) + kernel.mean() + (rebuilt * (rebuilt @ centred - 2 * against)).sum(axis=1)


def test_linear_pls_equals_scikit_learn():
    values = simulate_plant(200, 0).to_numpy()
    inputs, outputs = np.hsplit(values - values.mean(axis=0), [5])
    expected = PLSRegression(3, scale=False, tol=1e-20, max_iter=5000).fit_transform(inputs, outputs)[0]
    actual = inputs @ fit_linear_pls(inputs, outputs, 3)[0]
    np.testing.assert_allclose(np.abs(actual), np.abs(expected / expected.std(axis=0, ddof=1)), atol=1e-6)


def test_reduced_kpls_becomes_plain_kpls_as_novelty_goes_to_zero():
    plain = compute_plain_kpls_spe(Z, NEW, 30.0, 5)
    models = [KernelPls.fit(Z, Z, 30.0, 5, novelty) for novelty in (1e-1, 1e-3, 0)]
    errors = [np.abs(model.compute_statistics(NEW)[:, 1] - plain).max() for model in models]
    assert len(models[0].dictionary) < len(models[1].dictionary) < len(Z)
    assert errors[0] > errors[1] > errors[2]
    assert errors[2] < 1e-8


def test_spe_for_each_number_of_components_at_once():
    each = [KernelPls.fit(Z, Z, 30.0, count).compute_statistics(NEW)[:, 1] for count in range(1, 7)]
    np.testing.assert_allclose(
        KernelPls.fit(Z, Z, 30.0, 6).compute_spe_by_component_count(NEW, 6), np.transpose(each), atol=1e-10
    )


def test_tabu_search_climbs_out_of_a_local_minimum():
    costs = dict(zip(range(-1, 9), [9, 9, 1, 6, 6, 7, 3, 8, 9, 9], strict=True))
    assert min((3, 4, 6, 7), key=costs.get) == 3  # the start, 5, is better than all its neighbours
    assert run_tabu_search(lambda choice: costs[choice]) == 1


def build_curve_rows(rows, seed):
    random = np.random.default_rng(seed)
    drive = random.uniform(-2, 2, rows)
    values = np.column_stack([drive, drive**2, np.sin(drive)]) + 0.03 * random.normal(size=(rows, 3))
    return pd.DataFrame(values, columns=["drive", "square", "wave"])


def test_follows_a_curve_that_pca_cannot_even_with_a_tag_lost():
    kernel, linear = (train_with_som(build_curve_rows(500, 0), detector=name) for name in ("kpls", "pca"))
    off_curve = add_bias(build_curve_rows(300, 1), "square", 0.7)
    assert kernel.score(off_curve)["abnormal"].mean() > 0.7
    assert linear.score(off_curve)["abnormal"].mean() < 0.2
    assert kernel.score(build_curve_rows(300, 2).assign(square=np.nan))["abnormal"].mean() < 0.05


def test_quality_tags_are_the_outputs_and_must_exist():
    model = train_with_som(simulate_plant(300, 0), detector="kpls", quality=["TI-107"])
    assert model.detector.quality.tolist() == [False] * 7 + [True]
    assert model.score(add_bias(simulate_plant(100, 1), "TI-107", 4))["abnormal"].mean() > 0.9
    with pytest.raises(InputError, match="quality tag purity"):
        train_with_som(simulate_plant(300, 0), detector="kpls", quality=["purity"])


@pytest.fixture(scope="module")
def model():
    return train_with_som(simulate_plant(200, 0), detector="kpls", adaptive=False)  # only the detector learns


def build_drifting_rows(rows=400):
    frame = simulate_plant(rows, 3)
    return frame.assign(**{"TI-102": frame["TI-102"] + np.clip(np.linspace(-1, 2, rows), 0, None)})


def test_learning_is_off_by_default_and_switching_it_off_restores_the_trained_model(model):
    frame, stream = simulate_plant(300, 4), model.stream(learn=True)
    frozen, learned = model.score(frame), stream.score(frame[:200])
    assert set(frozen["learning"]) == {"off"}
    assert set(learned["learning"]) == {"on"}
    assert not np.allclose(learned["spe"][-50:], frozen["spe"][150:200])
    np.testing.assert_allclose(model.stream(stream.save()).score(frame[200:])["spe"], frozen["spe"][200:])


def test_learning_depends_on_neither_blocks_nor_restarts(model):
    frame, saved, parts = build_drifting_rows(), None, []
    for rows in np.split(np.arange(len(frame)), [1, 24, 25, 26, 77, 150, 151, 290]):
        stream = model.stream(saved, learn=True)
        parts.append(stream.score(frame.iloc[rows]))
        saved = stream.save()
    expected_scores = model.stream(learn=True).score(frame)
    assert set(expected_scores["learning"]) == {"on", "suspended"}
    pd.testing.assert_frame_equal(pd.concat(parts, ignore_index=True), expected_scores, rtol=1e-5)


def test_the_guard_keeps_a_slow_fault_from_being_learned_until_an_operator_resumes(model):
    stream = model.stream(learn=True)
    scores = stream.score(build_drifting_rows())
    suspended = scores["learning"] == "suspended"
    np.testing.assert_allclose(scores["index"][suspended], model.score(build_drifting_rows())["index"][suspended])
    assert scores["abnormal"][-50:].mean() > 0.9
    assert set(stream.score(simulate_plant(150, 5))["learning"]) == {"suspended"}
    stream.resume_learning()
    assert set(stream.score(simulate_plant(50, 6))["learning"]) == {"on"}
