"""Each stage of `perforators` by itself, on shapes whose answer is known."""

import numpy as np
import pytest
import torch

from dicomnode.sdk import Grid, Volume
from pipelines.anatomy import curves, planar
from pipelines.anatomy.centrelines import Voxels, trace
from pipelines.anatomy.lab.datasets import Scan
from pipelines.anatomy.lab.tubes import Tube, drawn, segments_of
from pipelines.anatomy.landmarks import iliac_spine, patella_border
from pipelines.anatomy.legs import LEFT, RIGHT, legs_in
from pipelines.anatomy.tissues import tissues_of
from pipelines.perforators import profiles
from pipelines.perforators.branches import Branches
from pipelines.perforators.lab import LAB
from pipelines.perforators.lab.scanner import Scanner, Scene
from pipelines.perforators.lab.trees import Tree
from pipelines.perforators.tape import Line


def tube(diameter_mm, *knots, hu=400.0):
    points = curves.evenly(np.array(knots, float), 1.0)
    return Tube(points, np.full(len(points), diameter_mm / 2), np.full(len(points), hu))


def on_cylinder(degrees, z, side=RIGHT):
    return np.array([side * 80 * np.sin(np.radians(degrees)), -80 * np.cos(np.radians(degrees)), z])


@pytest.mark.parametrize("side", [RIGHT, LEFT])
def test_a_tape_measures_around_a_cylinder_as_on_its_unrolled_skin(side):
    grid = Grid.axial(np.array([[-100, -100, -420], [100, 100, 20]]), (3.0, 1.5, 1.5))
    places = grid.to_lps(np.moveaxis(np.indices(grid.shape), 0, -1))
    skin = planar.Surface.around(np.hypot(places[..., 0], places[..., 1]) < 80, grid)
    line = Line(skin, on_cylinder(5, 0, side), on_cylinder(50, -400, side), side)
    way = np.array([np.radians(45) * 80, 400]) / np.hypot(np.radians(45) * 80, 400)
    for degrees, z in ((85, -150), (-10, -300)):
        flat = np.array([np.radians(degrees - 27.5) * 80, -200 - z])
        expected = flat @ way, flat @ (way[1], -way[0])
        assert line.offsets_mm(on_cylinder(degrees, z, side)) == pytest.approx(expected, abs=1.5)
    assert line.offsets_mm(on_cylinder(0, 15, side)) is None


@pytest.mark.parametrize("diameter_mm", [0.9, 1.5, 2.5])
@pytest.mark.parametrize("blur_mm", [0.35, 0.6])
def test_a_diameter_does_not_depend_on_the_blur(diameter_mm, blur_mm):
    grid = Grid.axial(np.array([[-12.0] * 3, [12.0] * 3]), (0.5, 0.6, 0.6))
    artery = tube(diameter_mm, (-11, -6, -8), (11, 6, 8))
    scene = Scene.of(Volume(np.full(grid.shape, 50.0), grid), [Tree([artery])])
    ct, _ = scene.scan(np.random.default_rng(0), Scanner((0.5, 0.6, 0.6), (blur_mm,) * 2, 8, 0.5))
    middle = curves.evenly(artery.points_lps[10:20], 0.5)
    assert profiles.diameter_mm(ct, middle, 400) == pytest.approx(diameter_mm, abs=0.15)


def test_the_fat_of_a_septum_does_not_shrink_a_diameter():
    grid = Grid.axial(np.array([[-12.0] * 3, [12.0] * 3]), (0.6, 0.6, 0.6))
    x = grid.to_lps(np.moveaxis(np.indices(grid.shape), 0, -1))[..., 0]
    artery = tube(1.4, (0, -11, -8), (0, 11, 8))
    scene = Scene.of(Volume(np.where(np.abs(x) < 1.6, -90.0, 50.0), grid), [Tree([artery])])
    ct, _ = scene.scan(np.random.default_rng(0), Scanner((0.6, 0.6, 0.6), (0.4, 0.4), 8, 0.5))
    middle = curves.evenly(artery.points_lps[10:20], 0.5)
    assert profiles.diameter_mm(ct, middle, 400) == pytest.approx(1.4, abs=0.2)


@pytest.mark.parametrize(("apart_mm", "in_muscle"), [(0.0, False), (3.5, True)])
def test_an_artery_in_a_septum_is_told_from_one_beside_it(apart_mm, in_muscle):
    grid = Grid.axial(np.array([[-12.0] * 3, [12.0] * 3]), (0.6, 0.6, 0.6))
    x = grid.to_lps(np.moveaxis(np.indices(grid.shape), 0, -1))[..., 0]
    ct = Volume(np.where(np.abs(x) < 1, -90.0, 50.0), grid)
    course = curves.evenly(np.array([[apart_mm, -5, -4], [apart_mm, 5, 4]]), 0.5)
    assert (profiles.in_muscle(ct, course, 50) == in_muscle).all()


def branches_of(*tubes):
    """A left thigh whose femur is the z axis, and whose fascia lies 50 mm from it."""
    grid = Grid.axial(np.array([[-50, -62, -190], [55, 5, 5]]), (0.8, 0.8, 0.8))
    lumen, course = (drawn(segments_of(tubes), grid, least)[0] for least in (0, 0.8))
    at = np.argwhere(course > 0.3)
    tree, _ = trace(
        Voxels(grid, at, lumen[*at.T], course[*at.T]),
        lambda points, depths: [int((points[:, 2] + 9 * depths).argmax())],
    )
    x, y, _ = tree.points_lps.T
    return Branches(tree, np.hypot(x, y) - 50, np.degrees(np.arctan2(x, -y)))


FORK = (5, -30, -30)
TRUNKS = [
    tube(8, (-35, -15, 5), (-35, -5, -190)),
    tube(4, (-35, -13, -25), FORK),
    tube(2.2, FORK, (30, -20, -32), (35, -5, -34)),
    tube(1.2, (30, -20, -32), (48, -32, -32)),
]
DESCENDING = tube(2.8, FORK, (12, -28, -60), (12, -28, -185))


def test_a_pedicle_runs_from_the_fascia_to_its_branch_s_origin_across_a_gap():
    twig = tube(1.2, (12, -28, -150), (25, -30, -160))
    broken = [
        tube(1.2, (12, -28, -110), (15, -35, -110)),
        tube(1.2, (16.5, -38.5, -110), (24, -56, -110)),
    ]
    branches = branches_of(*TRUNKS, DESCENDING, twig, *broken)
    found = {(supply := branches.supply(one)).source: (one, supply) for one in branches.piercings()}
    assert set(found) == {"descending", "transverse"}
    piercing, supply = found["descending"]
    assert piercing.point_lps == pytest.approx((19.7, -46, -110), abs=0.7)
    assert piercing.along_mm - branches.skeleton.along_mm[supply.origin] == pytest.approx(
        100, abs=4
    )
    assert branches.descending_mm == pytest.approx(2.8, abs=0.3)


def test_a_thread_is_no_sizeable_descending_branch():
    assert branches_of(*TRUNKS, tube(1.1, *DESCENDING.points_lps)).descending_mm is None


@pytest.fixture(scope="module")
def pelvis(data):
    ct = Scan(data / "limb_ct" / "neck_to_thigh").image()
    return Volume(
        ct.array[:100], ct.grid.crop((slice(0, 100), *map(slice, (0, 0), ct.grid.shape[1:])))
    )


def test_both_iliac_spines_of_a_real_pelvis(pelvis):
    tissues = tissues_of(pelvis)
    spines = [iliac_spine(tissues, leg.side, leg.shaft) for leg in legs_in(tissues)]
    assert np.array(spines) == pytest.approx(
        np.array([[-95, -201, -1277], [94, -203, -1269]]), abs=5
    )


def test_a_hand_on_the_hip_does_not_pass_for_the_spine(pelvis):
    places = pelvis.grid.to_lps(np.moveaxis(np.indices(pelvis.grid.shape), 0, -1))
    away_mm = np.linalg.norm((places - (110, -245, -1290)) * (1, 1, 0.4), axis=-1)
    hu = np.where(away_mm < 22, 700, np.where(away_mm < 28, 40, pelvis.array))
    spine = iliac_spine(tissues_of(Volume(hu, pelvis.grid)), LEFT)
    assert spine == pytest.approx((94, -203, -1269), abs=5)


@pytest.mark.parametrize("slices", [52, 60, 66, 72, 78])
def test_no_lower_point_passes_for_a_spine_that_the_scan_does_not_clear(pelvis, slices):
    box = (slice(0, slices), *map(slice, (0, 0), pelvis.grid.shape[1:]))
    tissues = tissues_of(Volume(pelvis.array[box], pelvis.grid.crop(box)))
    assert [iliac_spine(tissues, leg.side, leg.shaft) for leg in legs_in(tissues)] == [None, None]


def test_the_layers_and_the_patella_of_a_real_leg(data):
    (leg,) = legs_in(tissues_of(Scan(data / "limb_ct" / "sts_017").image()))
    assert leg.side == LEFT
    assert patella_border(leg, LEFT) == pytest.approx((131, -47, 595), abs=4)
    assert iliac_spine(leg.tissues, LEFT, leg.shaft) is None
    fat, muscle, bone = (
        np.median(leg.tissues.ct.values(m)) for m in (leg.fat, leg.muscle, leg.bone)
    )
    assert (-130 < fat < -70, 25 < muscle < 70, bone > 180) == (True, True, True)


def test_the_paper_preset_has_four_poolings_and_is_supervised_at_each_level():
    network = LAB.recipes["arteries"].presets["paper"].network().eval()
    with torch.inference_mode():
        heads = network.heads(torch.zeros(1, 1, 16, 16, 16))
    assert [logits.shape[-1] for logits, _ in heads.values()] == [16, 2, 4, 8]


def plain_leg(*balls, artery=(-35, 8.0)):
    """A cylinder at the scanner's axis, with a femur, one vessel, and balls of bone."""
    grid = Grid.axial(np.array([[-90, -90, 0], [90, 90, 240]]), (3.0, 1.5, 1.5))
    places = grid.to_lps(np.moveaxis(np.indices(grid.shape), 0, -1))
    x, y, z = np.moveaxis(places, -1, 0)
    shapes = [(np.hypot(x, y) < 14) & (z < 160), np.hypot(x - artery[0], y + 20) < artery[1] / 2]
    shapes += [np.linalg.norm(places - centre, axis=-1) < radius for *centre, radius in balls]
    values = [1100, 380, *[600] * len(balls), 50, -100]
    hu = np.select([*shapes, np.hypot(x, y) < 70, np.hypot(x, y) < 82], values, -1000)
    (leg,) = legs_in(tissues_of(Volume(hu, grid)))
    return leg


def test_only_the_femoral_artery_tells_a_lone_leg_s_side():
    assert [plain_leg(artery=one).side for one in ((-35, 8), (35, 8), (35, 4))] == [
        LEFT,
        RIGHT,
        None,
    ]


def test_the_head_of_the_femur_is_no_iliac_spine_and_no_artery():
    head, spine = (-12, -5, 178, 24), (15, -60, 205, 11)
    deep = plain_leg(head)
    assert iliac_spine(deep.tissues, LEFT, deep.shaft) is None
    assert deep.thick_bone.volume_ml == pytest.approx(deep.bone.volume_ml - 12, abs=5)
    felt = plain_leg(spine)
    assert iliac_spine(felt.tissues, LEFT, felt.shaft) == pytest.approx((15, -71, 205), abs=2.5)
