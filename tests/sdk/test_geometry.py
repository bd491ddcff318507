import numpy as np
import pytest
import SimpleITK
from scipy.spatial.transform import Rotation

from dicomnode.sdk import Grid, Mask, Measurement, Volume, codes, diameters_of, union
from dicomnode.sdk.rendering import Surface, mesh_of, render, smoothed
from tests.support.scans import upright


def points(grid):
    return grid.to_lps(np.moveaxis(np.indices(grid.shape), 0, -1))


def ellipsoid(grid, radii, centre=(0, 0, 0)):
    return Mask.from_array((((points(grid) - centre) / radii) ** 2).sum(axis=-1) < 1, grid)


def cube(step=(1.0, 1.0, 1.0)):
    return Grid.axial(np.array([[-40.0] * 3, [40.0] * 3]), step)


def test_resampling_agrees_with_simpleitk():
    array = np.random.default_rng(0).normal(size=(12, 20, 26)).astype(np.float32)
    turn = Rotation.from_euler("xz", [20, 35], degrees=True).as_matrix()
    target = Grid.regular((5, 6, 7), [2, -12, 36], (turn * 0.8).T[::-1])
    image = SimpleITK.GetImageFromArray(array)
    image.SetSpacing((1, 1.5, 2))
    image.SetOrigin((-10, -20, 30))
    expected = SimpleITK.Resample(
        image,
        (7, 6, 5),
        SimpleITK.Transform(),
        SimpleITK.sitkLinear,
        (2, -12, 36),
        (0.8,) * 3,
        turn.ravel(),
    )
    np.testing.assert_allclose(
        Volume(array, upright()).on(target).array, SimpleITK.GetArrayFromImage(expected), atol=1e-4
    )


def test_resampling_follows_true_positions_of_tilted_uneven_slices():
    steps = np.array([[0, 0.7, 2], [0, 1.5, 0], [1, 0, 0]])
    source = Grid((7, 20, 26), np.zeros(3), steps, np.array([0, 0.5, 1, 1.5, 3, 4.5, 6]))
    target = Grid.axial(np.array([[5, 8, 1], [20, 24, 11]]), (1, 1, 1))
    ramp = Volume(points(source) @ [1, 10, 100], source)
    np.testing.assert_allclose(ramp.on(target).array, points(target) @ [1, 10, 100], atol=1e-2)
    np.testing.assert_allclose(source.to_index(source.to_lps([3.5, 2, 1])), [3.5, 2, 1])


def test_shrinking_averages_rather_than_picks():
    noise = Volume(np.random.default_rng(0).normal(size=cube().shape), cube())
    assert noise.on(cube((4.0, 4.0, 4.0))).array.std() < 0.2


def test_mask_algebra_equals_that_of_whole_arrays():
    a, b = ellipsoid(cube(), (9, 14, 20), (-5, 0, 0)), ellipsoid(cube(), (12, 8, 6), (8, 4, 10))
    assert np.array_equal((a & b).full(), a.full() & b.full())
    assert np.array_equal((a | b).full(), a.full() | b.full())
    assert np.array_equal((a - b).full(), a.full() & ~b.full())
    assert not a - a
    apart = ellipsoid(cube(), (3, 3, 3), (-20, -20, -20))
    assert apart
    assert not apart & b
    assert np.array_equal(union([a, apart, b], a.grid).full(), a.full() | apart.full() | b.full())
    assert (Mask.empty(a.grid) | a).volume_ml == a.volume_ml


@pytest.mark.parametrize("plane", ["axial", "coronal"])
def test_sizes_of_an_ellipsoid(plane):
    grid = cube((1.0, 0.7, 0.7))
    if plane == "coronal":
        grid = Grid.regular((81, 115, 115), [-40, -40, 40], [[0, 1, 0], [0, 0, -0.7], [0.7, 0, 0]])
    mask = ellipsoid(grid, (20, 10, 30), (3.2, -4.1, 2.3))
    axial, longest = diameters_of(mask)
    assert mask.volume_ml == pytest.approx(4 / 3 * np.pi * 6, rel=0.01)
    assert mask.centroid_lps == pytest.approx((3.2, -4.1, 2.3), abs=0.1)
    assert (axial.value, longest.value) == pytest.approx((40, 60), abs=0.7)
    assert axial.line_lps[0][2] == pytest.approx(axial.line_lps[1][2])


def test_a_measurement_cannot_be_nan():
    with pytest.raises(ValueError, match="Leave out"):
        Measurement("volume_ml", float("nan"), codes.VOLUME, codes.MILLILITRE)


def test_a_mesh_faces_outwards_and_holds_the_masks_volume():
    mask = ellipsoid(cube(), (20, 15, 25), (5, -8, 3))
    corners = mesh_of([smoothed(mask, 1.0)]).triangles_lps
    assert np.linalg.det(corners).sum() / 6000 == pytest.approx(mask.volume_ml, rel=0.02)


def test_the_patients_right_is_on_the_left_of_a_front_view():
    right_and_high = smoothed(ellipsoid(cube(), (8, 8, 8), (-20, 0, 20)), 1.0)
    view = render([Surface(right_and_high, (255, 0, 0), 0.9)], cube().bounds_lps, 0, 80)
    assert np.argwhere(view[..., 0] > 50).mean(axis=0) == pytest.approx((20, 20), abs=1)
