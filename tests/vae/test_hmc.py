import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal

from cohortsynth.core.spec import VaeSpec
from cohortsynth.vae.hmc import Hamiltonian, split_r_hat
from cohortsynth.vae.metric import Local, Metric, fit_metric
from cohortsynth.vae.result import Diagnostics
from cohortsynth.vae.sampler import fit_sampler, hamiltonian

MEAN, COVARIANCE = np.array([1.0, -0.5]), np.array([[1.0, 0.6], [0.6, 0.7]])
TWO_CLUSTERS = Metric(
    patients=np.array([30, 10]),
    means=np.array([[-1.0, 0.5], [2.0, -1.0]]),
    variances=np.array([[0.3, 0.6], [0.1, 0.2]]),
)


def normal(z):
    gradient = -(z - MEAN) @ np.linalg.inv(COVARIANCE)
    return (gradient * (z - MEAN)).sum(axis=1) / 2, gradient


def log_of_gamma(z):
    """exp(z) is gamma with shape 3, in each dimension."""
    return (3 * z - np.exp(z)).sum(axis=1), 3 - np.exp(z)


def varying_mass(z):
    """Each dimension's mass is 1 + the square of the other coordinate, over 2."""
    other = z[:, ::-1]
    return Local(np.log1p(other**2 / 2), lambda u: (u * other / (1 + other**2 / 2))[:, ::-1])


def draws(system, chains=3000, moves=12):
    rng = np.random.default_rng(0)
    step = system.tuned_step(rng.standard_normal((300, 2)), 15, rng)
    return system.run(rng.standard_normal((chains, 2)), step, moves, rng)


@pytest.mark.parametrize("mass", [None, varying_mass])
def test_a_correlated_normal_has_its_moments(mass):
    z = draws(Hamiltonian(normal, mass))
    assert_allclose(z.mean(axis=0), MEAN, atol=0.06)
    assert_allclose(np.cov(z.T), COVARIANCE, atol=0.08)


@pytest.mark.parametrize("mass", [None, varying_mass])
def test_a_skewed_target_has_its_moments(mass):
    x = np.exp(draws(Hamiltonian(log_of_gamma, mass))).ravel()
    assert x.mean() == pytest.approx(3, abs=0.08)
    assert x.var() == pytest.approx(3, abs=0.25)


@pytest.mark.parametrize("mass", [None, varying_mass, lambda z: TWO_CLUSTERS.field()(z).plus_identity()])
def test_the_integrators_are_reversible_and_keep_energy_and_volume(mass):
    system, rng = Hamiltonian(normal, mass, tolerance=1e-12), np.random.default_rng(1)
    z, momentum = rng.standard_normal((2, 20, 2))
    start, step = system.state(z), np.full((20, 1), 0.02)
    end, last = system.integrate(start, momentum, step, 20)
    back, first = system.integrate(end, -last, step, 20)
    assert np.abs(end.z - z).max() > 0.3
    assert_allclose(np.hstack([back.z, -first]), np.hstack([z, momentum]), atol=1e-9)

    coarse = system.energy(end, last) - system.energy(start, momentum)
    fine = system.energy(*system.integrate(start, momentum, step / 2, 40)) - system.energy(start, momentum)
    assert np.abs(coarse).max() < 0.02
    assert np.linalg.norm(coarse) / np.linalg.norm(fine) == pytest.approx(4, rel=0.05)  # second order

    around = np.hstack([z[0], momentum[0]]) + 1e-5 * np.vstack([np.eye(4), -np.eye(4)])
    moved, pushed = system.integrate(system.state(around[:, :2]), around[:, 2:], step[:8], 20)
    ends = np.hstack([moved.z, pushed])
    assert np.linalg.det((ends[:4] - ends[4:]) / 2e-5) == pytest.approx(1, abs=1e-5)


def by_the_formula(metric, z):
    """G's diagonal, term by term."""
    total = 0.01 * np.exp(-(z**2).sum(axis=1, keepdims=True) / 2) * np.ones(z.shape[1])
    for share, mean, variance in zip(metric.shares, metric.means, metric.variances, strict=True):
        weight = 50 * share * variance.prod() ** (1 / len(mean) - 1 / 2)
        total += weight / variance * np.exp(-((z - mean) ** 2 / variance).sum(axis=1, keepdims=True) / 2)
    return total


def test_the_metric_is_its_formula_and_has_the_right_gradient():
    rng = np.random.default_rng(2)
    metric = fit_metric(rng.standard_normal((60, 3)), rng.uniform(0.1, 1, (60, 3)), 5)
    z, u = rng.standard_normal((2, 10, 3))
    assert_allclose(np.exp(metric.field()(z).log), by_the_formula(metric, z))
    for field in (metric.field(), metric.for_lengths(), lambda z: metric.field()(z).plus_identity()):
        slopes = [((field(z + h).log - field(z - h).log) * u).sum(axis=1) / 2e-6 for h in 1e-6 * np.eye(3)]
        assert_allclose(field(z).pull(u), np.transpose(slopes), atol=1e-6)
    assert np.isfinite(metric.field()(1000 * z).log).all()
    parts = zip(metric.shares, metric.means, metric.variances, strict=True)
    mixture = sum(share * multivariate_normal(mean, variance).pdf(z) for share, mean, variance in parts)
    assert np.ptp(metric.log_density(z) - np.log(mixture)) < 1e-9


@pytest.mark.parametrize("patients, min_count, fewest", [(7, 5, 7), (95, 1, 10), (95, 30, 30), (5000, 5, 78)])
def test_clusters_are_large_enough_and_keep_the_moments(patients, min_count, fewest):
    rng = np.random.default_rng(patients)
    means, variances = rng.exponential(size=(2, patients, 4))
    metric = fit_metric(means, variances, min_count)
    assert metric.patients.min() >= fewest and metric.patients.sum() == patients
    assert_allclose(metric.centre, means.mean(axis=0))
    assert_allclose(metric.spread, means.var(axis=0) + variances.mean(axis=0))


@pytest.mark.parametrize("target, mass", [("volume", "identity"), ("volume", "metric"), ("prior", "identity")])
def test_targets_match_quadrature(target, mass):
    grid = np.stack(np.meshgrid(*[np.linspace(-7, 7, 200)] * 2), axis=-1).reshape(-1, 2)
    prior, volume = np.exp(-(grid**2).sum(axis=1) / 2), np.sqrt(by_the_formula(TWO_CLUSTERS, grid).prod(axis=1))
    weights = prior if target == "prior" else volume
    z = draws(hamiltonian(TWO_CLUSTERS, target, mass), chains=2000, moves=5)
    assert_allclose(z.mean(axis=0), np.average(grid, axis=0, weights=weights), atol=0.1)
    assert_allclose(np.cov(z.T), np.cov(grid.T, aweights=weights), atol=0.15)


@pytest.mark.parametrize("target, ratio, faults", [("volume", 1, []), ("published", 1 / 4, ["variance_ratio"])])
def test_the_published_target_narrows_a_cluster_by_half_its_dimensions(target, ratio, faults):
    """sqrt(det G) is the cluster's kernel to the power d / 2."""
    metric = Metric(patients=np.array([50]), means=np.zeros((1, 8)), variances=np.ones((1, 8)))
    seen = fit_sampler(metric, VaeSpec(target=target), np.random.default_rng(0))[0].diagnostics
    assert seen.variance_ratio == pytest.approx(ratio, rel=0.03)
    assert seen.acceptance == pytest.approx(0.8, abs=0.05)
    assert list(seen.faults()) == faults


def test_jumps_cross_a_gap_that_trajectories_do_not():
    metric = TWO_CLUSTERS._replace(variances=np.full((2, 2), 0.01))
    system = hamiltonian(metric, "volume", "identity")
    rng, start = np.random.default_rng(0), np.tile(metric.means[1], (2000, 1))
    assert (system.run(start, 0.05, 5, rng)[:, 0] < 0).mean() == pytest.approx(0.75, abs=0.03)
    assert (system._replace(jumps=None).run(start, 0.05, 5, rng)[:, 0] < 0).mean() < 0.05


def test_a_step_that_is_too_long_diverges_and_is_refused():
    system, rng = Hamiltonian(log_of_gamma), np.random.default_rng(0)
    start = system.state(np.ones((200, 2)))
    move = system.move(start, 50.0, rng)
    assert move.diverged.mean() > 0.9 and (move.state.z[move.diverged] == 1).all()


def test_r_hat_by_hand():
    """The half chains are (0, 2) and (4, 6): within 2, between 8."""
    assert_allclose(split_r_hat(np.array([0.0, 2, 4, 6]).reshape(4, 1, 1)), np.sqrt(1 / 2 + 8 / 2))


@pytest.mark.parametrize("bad", [{"acceptance": 0.3}, {"divergences": 20}, {"r_hat": 1.2}, {"variance_ratio": 1.5}])
def test_each_bad_figure_has_its_own_warning(bad):
    good = Diagnostics(acceptance=0.8, divergences=1, proposals=1000, r_hat=1.01, variance_ratio=1.0)
    assert not good.faults() and good._replace(**bad).faults().keys() == bad.keys()
