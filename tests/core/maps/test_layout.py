import numpy as np
import pytest

from plantmap.core.maps.layout import RadialLayout

ENVELOPE_HALF_WIDTH = 1.7


def fit_layout(fault_names, previous=None, previous_names=(), mode_names=("normal",)):
    directions = np.random.default_rng(0).normal(size=(len(fault_names), 6))
    return RadialLayout.fit(mode_names, tuple(fault_names), directions, np.arange(3), previous, previous_names)


@pytest.mark.parametrize("fault_count", [1, 2, 5, 9, 19, 99])
def test_the_path_to_each_fault_passes_every_other_site_at_a_distance(fault_count):
    sites = fit_layout([f"fault {index}" for index in range(fault_count)]).sites
    for index, site in enumerate(sites[1:], start=1):
        path, others = np.linspace(sites[0], site, 500), np.delete(sites, [0, index], axis=0)
        assert (np.linalg.norm(path[:, None] - others, axis=2) > ENVELOPE_HALF_WIDTH + 0.5).all()


@pytest.mark.parametrize("fault_count", [1, 4, 8, 19])
def test_sites_stay_when_four_faults_and_a_mode_are_added(fault_count):
    names = [f"fault {index}" for index in range(fault_count + 4)]
    before = fit_layout(names[:fault_count])
    after = fit_layout(names[::-1], before, ("normal", *names[:fault_count]), ("mode 1", "mode 2"))
    np.testing.assert_array_equal(after.sites[[0, *range(-1, -fault_count - 1, -1)]], before.sites)
    assert len(np.unique(after.sites, axis=0)) == len(after.sites)


def test_the_layout_is_refitted_when_no_slot_is_free():
    names = [f"fault {index}" for index in range(12)]
    after = fit_layout(names, fit_layout(names[:2]), ("normal", *names[:2]))
    assert len(set(after.fault_slots)) == 12


def test_similar_faults_are_adjacent():
    directions = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 0.1, 0], [0, 1, 0.1]])
    ranks = RadialLayout.fit(("normal",), tuple("abcde"), directions, np.arange(3)).fault_slots.argsort().argsort()
    assert abs(ranks[0] - ranks[3]) == abs(ranks[1] - ranks[4]) == 1
