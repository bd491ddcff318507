"""Each stage of `tevar` by itself."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import ndimage

from dicomnode.errors import Refusal
from dicomnode.sdk import Grid, Mask, Volume
from pipelines.anatomy.lab.tubes import Tube, drawn, segments_of
from pipelines.tevar.arch import diameters_along, opening_angles
from pipelines.tevar.camera import Pose, Screen, axes_at, pose_of, projected
from pipelines.tevar.drr import Caster
from pipelines.tevar.guessing import centred
from pipelines.tevar.lab.xrays import Nanodrr
from pipelines.tevar.naming import Branch, names_of
from pipelines.tevar.registration import register
from pipelines.tevar.scene import Scene
from pipelines.tevar.xray import Frame

SCREEN = Screen((60, 80), (2.0, 1.5))


@pytest.mark.parametrize(
    ("angles", "towards_detector", "right"),
    [
        ((0, 0), (0, -1, 0), (1, 0, 0)),
        ((90, 0), (1, 0, 0), (0, 1, 0)),
        ((-90, 0), (-1, 0, 0), (0, -1, 0)),
        ((0, 30), (0, -0.866, 0.5), (1, 0, 0)),
    ],
)
def test_lao_and_cranial_are_positive_and_the_feet_are_down(angles, towards_detector, right):
    axes = axes_at(*angles)
    assert axes[[2, 0]] == pytest.approx(np.array([towards_detector, right]), abs=1e-3)
    assert axes[1, 2] < -0.8


@pytest.mark.parametrize("primary_deg", [-70, 0, 44, 46])
def test_a_bead_falls_where_the_matrix_says_in_our_picture_and_nanodrr_s(primary_deg):
    grid = Grid.axial(np.array([[-40, -50, -60], [60, 50, 40]]), (2.0, 1.5, 1.25))
    bead = np.array([22.0, -17.0, -31.0])
    places = grid.to_lps(np.moveaxis(np.indices(grid.shape), 0, -1))
    blob = np.exp(-((places - bead) ** 2).sum(axis=-1) / 32)
    pose = Pose(axes_at(primary_deg, 9), np.array([5.0, 3, -8]), 750)
    ours, deep = Caster(Volume(blob, grid)).cast(pose, SCREEN)
    theirs = Nanodrr(Volume(blob * 1000 - 1000, grid)).cast(pose, SCREEN)
    matrix = pose.matrix(SCREEN)
    for image in (ours, theirs):
        assert ndimage.center_of_mass(image)[::-1] == pytest.approx(
            projected(matrix, bead), abs=0.1
        )
    depth_mm = (bead - pose.source_lps) @ pose.axes[2]
    assert ours.max() == pytest.approx(np.sqrt(32 * np.pi), rel=0.08)
    assert deep.sum() / ours.sum() == pytest.approx(1 - 750 / depth_mm, abs=1e-3)
    assert pose_of(matrix, SCREEN, 750).isocentre_lps == pytest.approx(pose.isocentre_lps)


def frame_of(pixels, **tags):
    return Frame(pixels, Screen(pixels.shape, (1.0, 1.0)), 30, 0, 750, 1100, tags)


@pytest.mark.parametrize(
    ("tags", "layout"),
    [
        ({"PatientOrientation": ("LP", "F")}, [[1, 0], [0, 1]]),
        ({"PatientOrientation": ("R", "H")}, [[-1, 0], [0, -1]]),
        ({"PatientOrientation": ("F", "R")}, [[0, 1], [-1, 0]]),
        ({"FieldOfViewHorizontalFlip": "YES"}, [[-1, 0], [0, 1]]),
    ],
)
def test_how_a_header_says_that_a_picture_is_stored(tags, layout):
    assert frame_of(np.zeros((9, 9)), **tags).stated_layout.tolist() == layout


def test_blades_are_found_by_their_edge_or_by_their_tag():
    rng = np.random.default_rng(0)
    pixels = 2000 + 4000 * ndimage.gaussian_filter(rng.normal(size=(200, 200)), 6)
    pixels[:30] = rng.normal(900, 150, (30, 200))
    frame = frame_of(pixels, CollimatorRightVerticalEdge=170)
    rows, columns = np.nonzero(frame.exposed_on(frame.screen))
    assert (30 <= rows.min() < 42, 160 < columns.max() < 170) == (True, True)
    assert (rows.max(), columns.min()) == (199, 0)


@pytest.mark.parametrize(
    ("tags", "area"),
    [
        ({"CenterOfCircularShutter": (90, 100), "RadiusOfCircularShutter": 60}, np.pi * 57**2),
        ({"VerticesOfThePolygonalCollimator": (20, 20, 20, 180, 120, 180, 120, 20)}, 154 * 94),
    ],
)
def test_round_and_polygonal_shutters(tags, area):
    frame = frame_of(np.random.default_rng(0).normal(size=(200, 200)), **tags)
    assert frame.exposed_on(frame.screen).sum() == pytest.approx(area, rel=0.06)


def test_a_scene_that_repeats_is_refused_as_ambiguous():
    rng = np.random.default_rng(0)
    grid = Grid.axial(np.array([[-90, -45, -150], [90, 45, 149]]), (1.5, 1.5, 1.5))
    storey = ndimage.gaussian_filter(rng.normal(size=(20, *grid.shape[1:])), 2.5, mode="wrap")
    spine = np.array([[0, 0, -150.0], [0, 0, 149]])
    scene = Scene(Volume(np.tile(storey, (10, 1, 1)), grid), np.zeros(3), -np.inf, spine)
    pose = Pose(axes_at(30, 0), np.zeros(3), 750)
    frame = frame_of(scene.cast(pose, Screen.square(130, 1.0))[0])
    with pytest.raises(Refusal, match="in two places"):
        register(scene, frame, SimpleNamespace(pose=lambda f, _: centred(f, np.zeros(3))))


def test_a_spine_that_lies_far_from_where_the_ribs_put_it_is_refused():
    rng = np.random.default_rng(0)
    grid = Grid.axial(np.array([[-130, -30, -90], [130, 30, 90]]), (1.5, 1.5, 1.5))
    density = ndimage.gaussian_filter(rng.normal(size=grid.shape), (5, 4, 4))
    spine = np.array([[0, 0, -90.0], [0, 0, 90]])
    moved = density.copy()
    moved[..., 63:111] = np.roll(density[..., 63:111], 7, axis=0)
    scene, patient = (Scene(Volume(d, grid), np.zeros(3), -np.inf, spine) for d in (density, moved))
    pixels = patient.cast(Pose(axes_at(0, 0), np.zeros(3), 750), Screen((150, 240), (1.0, 1.0)))[0]
    frame = replace(frame_of(pixels), primary_deg=0)
    with pytest.raises(Refusal, match="spine and the ribs"):
        register(scene, frame, SimpleNamespace(pose=lambda f, _: centred(f, np.zeros(3))))


def branch(diameter_mm, *routes):
    """Millimetres left of the windpipe, behind it, and up."""
    return Branch(
        [np.linspace(route[0], route[1], 30) for route in np.array(routes, float)], diameter_mm
    )


TRUNK = branch(12, [(2, -25, 0), (-25, -10, 50)])
CAROTID = branch(7, [(14, -15, 0), (20, -5, 70)])
TO_THE_ARM = branch(10, [(24, 5, 0), (70, 5, 50)])
CUT_SHORT = branch(10, [(24, 5, 0), (28, 8, 30)])


@pytest.mark.parametrize(
    ("branches", "names"),
    [
        ([TRUNK, CAROTID, TO_THE_ARM], ["brachiocephalic", "left carotid", "left subclavian"]),
        ([TRUNK, CAROTID, CUT_SHORT], ["brachiocephalic", "left carotid", "left subclavian"]),
        ([TRUNK, CAROTID], ["brachiocephalic", None]),
        ([TRUNK, CUT_SHORT], ["brachiocephalic", None]),
        (
            [TRUNK, CAROTID, branch(4, [(19, -3, 0), (17, 18, 70)]), TO_THE_ARM],
            ["brachiocephalic", "left carotid", "left vertebral", "left subclavian"],
        ),
        (
            [TRUNK, CAROTID, TO_THE_ARM, branch(11, [(20, 25, -5), (-40, 12, 45)])],
            ["right carotid", "left carotid", "left subclavian", "aberrant right subclavian"],
        ),
    ],
)
def test_a_branch_is_named_by_its_course_or_not_at_all(branches, names):
    assert names_of(branches, np.zeros(3)) == names
    assert names_of(branches, None) == [None] * len(names)


def test_the_opening_angle_and_the_diameters_of_a_half_ring():
    turn = np.linspace(0, np.pi, 70)[:, None]
    right, down, _ = axes_at(55, 0)
    course = -45 * (np.cos(turn) * right + np.sin(turn) * down)
    grid = Grid.axial(np.array([[-70, -70, 0], [70, 70, 70]]), (1.5, 1.0, 1.0))
    share, _ = drawn(segments_of([Tube(course, np.full(70, 14.0), np.zeros(70))]), grid)
    assert opening_angles(course) == pytest.approx((55, 0), abs=0.1)
    sizes = diameters_along(Mask.from_array(share > 0.5, grid), course, np.array([0, 20, 35]))
    assert sizes == [None, pytest.approx(28, abs=0.7), pytest.approx(28, abs=0.7)]
