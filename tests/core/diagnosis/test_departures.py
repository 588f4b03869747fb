import numpy as np

from plantmap.core.diagnosis.departures import rank_departures


def simulate_deviations():
    deviations = np.random.default_rng(0).normal(0, 0.2, (300, 5))
    deviations[150:, 0] += 30  # large, but late
    deviations[120:, 1] -= 1.3  # small and first
    deviations[100, 2] = 500  # one spike
    deviations[20:40, 3] += 5  # an earlier episode
    deviations[200:210, 3] += 3
    deviations[50:, 4] = np.nan
    return deviations


def test_tags_are_ordered_by_onset_and_not_by_size():
    departures = rank_departures(simulate_deviations(), episode_row=150)
    assert [(item.tag_index, item.first_row) for item in departures] == [(1, 120), (0, 150), (3, 200)]
    assert departures[0].peak < -1.3


def test_without_an_episode_each_tag_has_its_largest_excursion():
    first = rank_departures(simulate_deviations())[0]
    assert (first.tag_index, first.first_row, first.last_row) == (3, 20, 39)
    assert rank_departures(np.empty((0, 0))) == []


def test_an_insignificant_deviation_before_a_gap_does_not_date_the_departure():
    deviations = np.zeros((100, 1))
    deviations[59], deviations[60:] = 0.2, 5
    assert rank_departures(deviations)[0].first_row == 59
    assert rank_departures(deviations, follows_gap=np.arange(100) == 60)[0].first_row == 60
