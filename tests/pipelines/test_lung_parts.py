import json

import numpy as np
import pytest
import torch
from scipy import ndimage

from dicomnode.imaging.nifti import read_nifti
from dicomnode.sdk import Grid, Mask, Volume, axial_diameters_of
from dicomnode.worker.models import load_model
from pipelines.anatomy.chest import Chest
from pipelines.anatomy.lobes import lobe_at
from pipelines.anatomy.lungs import LUNG_MODELS, find_lungs
from pipelines.lung_nodules import signs
from pipelines.lung_nodules.density import density_of
from pipelines.lung_nodules.lab import LAB, calibration, patches
from pipelines.lung_nodules.pipeline import LungNodules
from pipelines.lung_nodules.surroundings import Surroundings
from tests.support.programs import dicomnode

GRID = Grid.axial(np.array([[-35.0] * 3, [35.0] * 3]), (1.0, 0.7, 0.7))
X, Y, Z = np.moveaxis(GRID.to_lps(np.moveaxis(np.indices(GRID.shape), 0, -1)), -1, 0)
RADIUS = np.sqrt(X**2 + Y**2 + Z**2)


def around(inside, *layers):
    """A nodule in lung, painted with (where, HU) in order, and blurred as by a scanner."""
    hu = np.full(GRID.shape, -850, np.float32)
    for where, value in layers:
        hu[where] = value
    ct = Volume(ndimage.gaussian_filter(hu, 0.8), GRID)
    return Surroundings.of(ct, Mask.from_array(inside, GRID))


@pytest.mark.parametrize("degrees", [0, 25, 45])
def test_the_axes_of_an_ellipse(degrees):
    cosine, sine = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    inside = ((X * cosine + Y * sine) / 10) ** 2 + (
        (Y * cosine - X * sine) / 6
    ) ** 2 + Z**2 / 225 < 1
    long, short, mean = axial_diameters_of(Mask.from_array(inside, GRID))
    assert [long.value, short.value, mean.value] == pytest.approx([20, 12, 16], abs=0.7)
    assert np.diff(long.line_lps, axis=0) @ np.diff(short.line_lps, axis=0).T == pytest.approx(
        0, abs=1e-6
    )


@pytest.mark.parametrize(
    ("radius", "layers", "texture", "solid_mm", "calcified"),
    [
        (8, [(8, 30)], "solid", None, 0),
        (2.5, [(2.5, 30)], "solid", None, 0),
        (10, [(10, -600)], "ground-glass", None, 0),
        (10, [(10, -600), (4, 30)], "part-solid", 8, 0),
        (8, [(8, 30), (4, 700)], "solid", None, 1),
        (6, [(5, 30)], "solid", None, 0),  # an outline that is too wide
        (14, [(14, 30), (9, -950)], "solid", None, 0),
    ],
)
def test_texture_solid_part_and_calcium(radius, layers, texture, solid_mm, calcified):
    seen = density_of(around(radius > RADIUS, *((r > RADIUS, hu) for r, hu in layers)), 1.0)
    assert (seen.texture, seen.solid_mm) == (texture, solid_mm and pytest.approx(solid_mm, abs=1.5))
    assert seen.has_calcium == calcified


def test_a_vessel_through_ground_glass_is_no_solid_part():
    seen = density_of(around(RADIUS < 8, (RADIUS < 8, -600), (np.hypot(Y, Z) < 1.25, 50)), 1)
    assert (seen.texture, seen.solid_mm) == ("ground-glass", None)


def test_a_rib_beside_a_nodule_is_not_its_calcium():
    assert not density_of(around(RADIUS < 8, (RADIUS < 8, 30), (X > 6, 700)), 1).has_calcium


def test_pleural_indentation_needs_a_strand():
    ball, wall, strand = RADIUS < 6, X > 16, (X > 0) & (Y**2 + Z**2 < 1.3**2)
    assert signs.indents_pleura(around(ball, (ball | wall | strand, 30)))
    assert signs.indents_pleura(around(ball, (ball | wall, 30))) is False
    assert signs.indents_pleura(around(ball, (ball | (X > 6), 30))) is None


def test_lobes_and_spikes_raise_the_scores():
    wave = np.cos(5 * np.arctan2(Y, X)) * np.hypot(X, Y) / (RADIUS + 1e-6)
    ball, lobed = RADIUS < 9, 9 + 3 * wave > RADIUS
    spikes = (RADIUS < 16) & (np.cos(12 * np.arctan2(Y, X)) > 0.8)
    smooth, lobulated, spiculated = (
        signs.ratings_of(signs.features_of(around(inside, (shown, 30))))
        for inside, shown in ((ball, ball), (lobed, lobed), (ball, ball | spikes))
    )
    assert max(smooth.values()) < 1.8
    assert lobulated["lobulation"] > smooth["lobulation"] + 0.3
    assert spiculated["spiculation"] > smooth["spiculation"] + 0.3


def test_the_shipped_calibration_is_the_fit_to_the_training_patches(data):
    shipped = json.loads(signs.CALIBRATION.read_text())
    for sign, weights in calibration.fit(data).items():
        assert weights == pytest.approx(shipped[sign], rel=0.2, abs=0.3)


def test_real_validation_nodules_are_outlined_from_off_centre(data):
    row = patches.agreement(
        patches.outlined(data, "validation", LungNodules.model_folders()["nodule_outline"])
    )
    assert row["dice"] > 0.75
    assert row["median_diameter_error_mm"] < 1.5


def test_lungs_sides_and_lobes_agree_with_the_labelled_scan(data):
    folder = data / "lung_ct" / "lidc_0001"
    ct, structures = read_nifti(folder / "image.nii.gz"), read_nifti(folder / "structures.nii.gz")
    lungs = find_lungs(
        Chest(Volume(ct.array, ct.grid, {"Modality": "CT"})), load_model(LUNG_MODELS["lungs"])
    )
    assert lungs.whole == {"right": True, "left": True}
    named = wrong = 0
    lobes = {
        10: ("left", "upper"),
        11: ("left", "lower"),
        12: ("right", "upper"),
        13: ("right", "middle"),
        14: ("right", "lower"),
    }
    for value, (side, lobe) in lobes.items():
        points = structures.grid.to_lps(np.argwhere(structures.array == value)[::701])
        assert np.mean([lungs.side_of(point) == side for point in points[::5]]) > 0.98
        given = [lobe_at(side, place) for place in lungs.place_in(side, points)]
        named += given.count(lobe)
        wrong += len(given) - given.count(lobe) - given.count(None)
    assert (wrong, named > 300) == (0, True)


@pytest.mark.parametrize(
    ("name", "shape"), [("ct_candidates", 8), ("nodule_classifier", 1), ("nodule_outline", 8)]
)
def test_the_paper_presets_run(name, shape):
    spec = LAB.recipes[name].presets["paper"]
    with torch.inference_mode():
        heads = spec.network().eval().heads(torch.zeros(1, len(spec.inputs), 8, 8, 8))
    assert {logits.shape for logits, _ in heads.values()} == {(1, 1, shape, shape, shape)}
    assert ("boundary" in heads) == (name == "nodule_outline")


@pytest.fixture(scope="module")
def few_scans(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    train = {
        "lung_ct": ["lidc_0001", "lidc_0028"],
        "nodule_patches": [
            "lidc_0011",
            "lidc_0016",
            "lidc_0015",
            "lidc_0027",
            "lidc_0047",
            "lidc_0061",
        ],
        "limb_ct": ["sts_012"],
        "aorta_ct": [],
    }
    (folder / "splits.json").write_text(
        json.dumps({n: {"train": c, "test": []} for n, c in train.items()})
    )
    for name in train:
        (folder / name).symlink_to(data / name)
    return folder


@pytest.mark.parametrize("name", ["lungs", "ct_candidates", "nodule_classifier", "nodule_outline"])
def test_each_kind_of_recipe_trains_with_a_chosen_loss(few_scans, tmp_path, name):
    done = dicomnode(
        "train", name, "--data", few_scans, "--out", tmp_path, "--steps", 2, "--loss", "focal"
    )
    assert done.returncode == 0, done.stderr
    assert "losses focal)" in (tmp_path / "card.md").read_text()


def test_an_unknown_loss_is_refused_with_the_known_ones(tmp_path):
    done = dicomnode("train", "lungs", "--data", tmp_path, "--out", tmp_path, "--loss", "dize")
    assert (done.returncode, "generalised_dice" in done.stderr) == (2, True)


def test_evaluate_scores_ct_and_mr_and_draws_the_froc_curve(few_scans, tmp_path):
    done = dicomnode(
        "evaluate",
        "lung_nodules",
        "--data",
        few_scans,
        "--split",
        "validation",
        "--json",
        "--out",
        tmp_path,
    )
    *_, (ct,), froc, _, (noisy,), _, (*_, mr) = json.loads(done.stdout).values()
    assert (ct["found"], ct["nodules"]) == (4, 4)
    assert noisy["kept"] >= 4
    assert froc[-1]["sensitivity"] > 0.8
    assert mr["found"] > 0.7 * mr["nodules"]
    assert max(ct["false_per_scan"], mr["false_per_scan"]) <= 3
    assert len(list(tmp_path.glob("*.png"))) == 1
