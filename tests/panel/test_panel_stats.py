"""The panel's arithmetic, against R, against cases worked by hand, and by simulation."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import ndtri

from cohortsynth.panel.agreement import measure_agreement
from cohortsynth.panel.crossed import crossed_share, rater_variance
from cohortsynth.panel.patterns import find_patterns
from cohortsynth.panel.result import grade_of
from cohortsynth.panel.sample import cards_needed, sample_stratified
from cohortsynth.panel.trends import percentages, surviving
from cohortsynth.stats.intervals import wilson

TABLE = (np.arange(3) < np.array([3, 2, 1, 3, 2, 0, 3, 2, 3, 1])[:, None]) * 1.0  # ten cards, three reviewers


def test_one_reviewer_gives_the_interval_of_binom_test_in_r():
    assert_allclose(crossed_share((np.arange(40)[:, None] < 36) * 1.0, np.ones(40), 0.95), [0.9, 0.7633626, 0.9720746])


def test_reviewers_who_pass_everything_add_no_cards():
    assert_allclose(crossed_share(np.ones((72, 5)), np.ones(72), 0.95), [1, 0.025 ** (1 / 72), 1])


def test_the_reviewers_variance_is_that_of_anova_in_r():
    """From the mean squares of lm(y ~ card + reviewer), then qt() and qbeta()."""
    assert_allclose(rater_variance(TABLE, np.ones(10)), 0.05185185185)
    assert_allclose(crossed_share(TABLE, np.ones(10), 0.95), [2 / 3, 0.05888849887, 0.99664709003])


def test_a_card_counts_by_its_weight_however_many_judged_it():
    judgements = np.array([[1, 1, 1], [0, np.nan, np.nan], [np.nan] * 3])
    assert crossed_share(judgements, np.array([1.0, 3, 50]), 0.95).value == 0.25


@pytest.mark.parametrize(("truth", "naive_fails"), [(0.75, True), (0.95, True), (0.995, False)])
def test_the_interval_covers_where_cards_and_reviewers_both_differ(truth, naive_fails):
    rng, ours, naive = np.random.default_rng(1), [], []
    for _ in range(400):
        latent = rng.normal(size=(100, 4)) + 1.5 * rng.normal(size=(100, 1)) + 0.5 * rng.normal(size=4)
        passed = latent < ndtri(truth) * 3.5**0.5
        for found, own in (
            (crossed_share(passed * 1.0, np.ones(100), 0.95), ours),
            (wilson(passed.sum(), 400, 0.95), naive),
        ):
            own.append(found.low <= truth <= found.high)
    assert np.mean(ours) >= 0.94
    assert not naive_fails or np.mean(naive) < 0.8


def test_agreement_worked_by_hand():
    """Five cards are unanimous, and on five one pair in three agrees: 2/3. Chance is 5/9 for Fleiss, 4/9 for Gwet."""
    assert_allclose(measure_agreement(np.vstack([TABLE, [1, np.nan, np.nan]])), [10, 2 / 3, 0.25, 0.4])


def test_agreement_on_the_case_where_kappa_misleads():
    """Of 125 items, 118 get two yeses and 7 one: kappa is -7/243, and AC1 is 1 - 1750/29549."""
    assert_allclose(
        measure_agreement(np.array([[1, 1]] * 118 + [[1, 0]] * 7)), [125, 0.944, -7 / 243, 1 - 1750 / 29549]
    )
    assert measure_agreement(np.ones((9, 2))) == (9, 1, None, 1)
    assert measure_agreement(np.ones((9, 1))) is None


def test_the_cards_needed_are_those_found_with_qbeta_in_r():
    assert [cards_needed(precision) for precision in (0.1, 0.05, 0.03)] == [44, 158, 417]


def test_the_grades_at_their_thresholds():
    assert [grade_of(x) for x in (0.9501, 0.95, 0.75, 0.7499)] == ["very good", "average", "average", "poor"]


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 2)), min_size=1, max_size=150), st.data())
def test_a_sample_has_the_cards_asked_for_once_each_and_from_every_stratum(rows, data):
    cards = data.draw(st.integers(1, len(rows)))
    sample = sample_stratified(list(np.array(rows).T), len(rows), cards, np.random.default_rng(0))
    assert len(set(sample.rows)) == len(sample.rows) == cards
    assert set(sample.strata) == set(range(len(sample.sizes)))
    assert sample.sizes.sum() == len(rows)


@given(st.lists(st.integers(0, 12), min_size=1, max_size=6))
def test_no_small_cell_is_shown_or_left_to_subtract(counts):
    counts = np.array(counts)
    hidden = np.array([share is None for share in percentages(counts, 5)])
    assert hidden[(counts > 0) & (counts < 5)].all()
    assert hidden.all() or not 0 < counts[hidden].sum() < 5


def test_percentages_and_survival_by_hand():
    assert percentages(np.array([60, 30, 8, 2, 0]), 5) == [60, 30, None, None, 0]
    time = np.arange(1.0, 21)
    assert [surviving(time, time > 0, horizon, 5) for horizon in (0.5, 4, 5, 16, 17)] == [100, None, 75, 20, None]


def test_rejections_at_random_seldom_get_a_pattern():
    rng = np.random.default_rng(0)
    names = list(map(str, range(30)))
    found = [list(find_patterns(names, rng.random((150, 30)) < 0.3, rng.random(150) < 0.2, 5)) for _ in range(60)]
    assert sum(map(bool, found)) <= 3
