import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from cohortsynth.vae.geodesics import Atlas, measured
from cohortsynth.vae.metric import Local, Metric


def flat(*diagonal):
    return lambda z: Local(np.log(diagonal) + 0 * z, lambda u: 0 * u)


def half_plane(z):
    """Poincaré's: (dx² + dy²) / y². Geodesics are half circles on the x axis."""
    y = z[:, 1:]
    return Local(-np.log(y**2) + 0 * z, lambda u: -2 * u.sum(axis=1, keepdims=True) / y * [0, 1])


def sphere(z):
    """Latitude and longitude: d(lat)² + cos²(lat) d(lon)². Geodesics are great circles."""
    latitude = z[:, :1]
    return Local(np.log(np.cos(latitude) ** 2) * [0, 1], lambda u: -2 * u[:, 1:] * np.tan(latitude) * [1, 0])


def test_four_times_the_identity_doubles_the_length_of_the_straight_line():
    path = Atlas(flat(4, 4, 4)).geodesic(np.array([0.0, 1, 2]), np.array([3.0, 5, 2]))
    assert path.length == pytest.approx(10)
    assert_allclose(path.evenly(3), [[0, 1, 2], [1.5, 3, 2], [3, 5, 2]], atol=1e-6)
    assert Atlas(flat(9, 16)).geodesic(np.zeros(2), np.ones(2)).length == pytest.approx(5)
    assert Atlas(flat(9, 16)).geodesic(np.ones(2), np.ones(2)).length == 0


def test_the_half_plane_has_half_circles():
    path = Atlas(half_plane).geodesic(np.array([-0.8, 0.6]), np.array([0.96, 0.28]))
    assert_allclose(np.hypot(*path.knots.T), 1, atol=1e-3)
    assert_allclose(np.diff(np.arctanh(path.evenly(5)[:, 0])), path.length / 4, rtol=2e-3)


@settings(max_examples=20)
@given(*[st.floats(-3, 3), st.floats(0.2, 3)] * 2)
def test_distances_in_the_half_plane(x1, y1, x2, y2):
    exact = 2 * np.arcsinh(np.hypot(x1 - x2, y1 - y2) / (2 * np.sqrt(y1 * y2)))
    assert Atlas(half_plane).geodesic(np.array([x1, y1]), np.array([x2, y2])).length == pytest.approx(exact, 2e-3, 1e-8)


def test_the_sphere_has_great_circles():
    path = Atlas(sphere).geodesic(np.array([0.9, -1.0]), np.array([0.5, 1.2]))
    latitude, longitude = path.knots.T
    unit = np.column_stack(
        [np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)]
    )
    assert path.length == pytest.approx(np.arccos(unit[0] @ unit[-1]), rel=1e-3)
    assert_allclose(unit @ np.cross(unit[0], unit[-1]), 0, atol=1e-3)


@pytest.mark.parametrize("turn, variance", [(1.0, 0.05), (1.5, 0.02)])
def test_a_geodesic_follows_the_patients_round_a_bend(turn, variance):
    """In the second, the straight line crosses a gap, and no small change to it helps."""
    angles = np.linspace(0, turn * np.pi, 20)
    means = 1.5 * np.column_stack([np.cos(angles), np.sin(angles)])
    field = Metric(patients=np.full(20, 10), means=means, variances=np.full((20, 2), variance)).for_lengths()
    atlas = Atlas(field, means)
    path = atlas.geodesic(means[0], means[-1])
    assert np.abs(np.hypot(*path.knots.T) - 1.5).max() < 0.25
    assert path.length == pytest.approx(measured(field, means).length, rel=0.05)
    assert path.length < measured(field, means[[0, -1]]).length / 3
    assert atlas.geodesic(means[-1], means[0]).length == pytest.approx(path.length, rel=1e-12)


def test_a_thin_wall_is_not_stepped_over():
    """In one direction of a wall that cannot be avoided, the distance is an integral: 10 + 50 sqrt(pi / 100)."""

    def wall(z):
        x = z[:, :1]
        height = 50 * np.exp(-100 * x**2)
        return Local(2 * np.log1p(height) * [1, 0], lambda u: u[:, :1] * -400 * x * height / (1 + height) * [1, 0])

    path = Atlas(wall).geodesic(np.array([-4.0, 0]), np.array([6.0, 0]))
    assert path.length == pytest.approx(10 + 50 * np.sqrt(np.pi / 100), rel=1e-3)
