import json

import numpy as np
import pytest
import torch

from dicomnode.learning.folder import read_folder
from pipelines.anatomy.lab.tumours import plant
from pipelines.anatomy.phase import Enhancement, phase_of
from pipelines.liver_lesions.lab import LAB
from pipelines.liver_lesions.measurements import density_shares
from tests.support.programs import dicomnode


@pytest.mark.parametrize(
    ("seen", "phase"),
    [
        (Enhancement(42, 48, 30, 75, 58), "unenhanced"),
        (Enhancement(45, 50, 35, 130, 110), "unenhanced"),  # an iron-laden liver
        (Enhancement(330, 130, 170, 140, 72), "arterial"),
        (Enhancement(160, 115, 170, 165, 110), "portal venous"),
        (Enhancement(140, 107, 132, 126, 20), "portal venous"),  # a fatty liver
        (Enhancement(100, 88, 120, 100, 85), "delayed"),
        (Enhancement(160, 120, 160, 160, 110, clipped_at_hu=160), "enhanced, timing unknown"),
        (Enhancement(None, None, None, 70, 55), "unknown"),
    ],
)
def test_phases(seen, phase):
    assert phase_of(seen).meaning == phase


def test_density_shares():
    shares = density_shares(np.array([-80, 0, 15, 60, 199, 200, 900, 900]))
    assert {m.key: m.value for m in shares} == {"hyperdense_percent": 37.5, "fluid_percent": 25}


@pytest.mark.parametrize(
    ("look", "low", "high"),
    [("dark", 10, 90), ("cyst", -5, 30), ("bright", 110, 165), ("embolised", 120, 500)],
)
def test_a_planted_lesion_has_its_look_and_stays_in_the_liver(look, low, high):
    image, liver = np.full((40, 40, 40), 100, np.float32), np.zeros((40, 40, 40), np.float32)
    liver[:24] = 1
    mask = plant(
        np.random.default_rng(1), image, liver, (1, 1, 1), np.array([20, 20, 20]), 24, 100, look
    )
    assert low < np.median(image[mask]) < high
    assert (image[24:] == 100).all()
    assert not mask[24:].any()


def test_the_paper_preset_is_the_published_size_and_runs():
    network = LAB.recipes["lesions"].presets["paper"].network().eval()
    with torch.inference_mode():
        heads = network.heads(torch.zeros(1, 2, *network.multiple))
    assert [block.outputs for block in network.planar.blocks] == [384, 768, 2112, 2208]
    assert [block.outputs for block in network.spatial.blocks] == [192, 224, 496, 504]
    assert {name: logits.shape[1:] for name, (logits, _) in heads.items()} == dict.fromkeys(
        ("2d", "3d", "final"), (1, 4, 32, 32)
    )


@pytest.fixture(scope="module")
def few_scans(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    train = {
        "liver_ct": ["lits_046", "lits_037"],
        "organs_ct": ["btcv_23"],
        "limb_ct": ["sts_012"],
        "lung_ct": [],
        "aorta_ct": [],
    }
    (folder / "splits.json").write_text(
        json.dumps({name: {"train": cases, "test": []} for name, cases in train.items()})
    )
    for name in train:
        (folder / name).symlink_to(data / name)
    return folder


@pytest.mark.parametrize("name", LAB.recipes)
def test_each_recipe_trains_from_the_command_line(few_scans, tmp_path, name):
    done = dicomnode("train", name, "--data", few_scans, "--out", tmp_path, "--steps", 2)
    assert done.returncode == 0, done.stderr
    assert read_folder(tmp_path)[0] == LAB.recipes[name].presets["compact"]


def test_evaluate_scores_a_validation_scan(few_scans):
    done = dicomnode(
        "evaluate", "liver_lesions", "--data", few_scans, "--split", "validation", "--json"
    )
    _, (liver,), _, (lesions,), (heads,), (segments,) = json.loads(done.stdout).values()
    assert (liver["scans"], liver["refused"]) == (1, 0)
    assert liver["dice"] > 0.95
    assert lesions["dice"] > 0.6
    assert heads["fused"] == pytest.approx(lesions["dice"], abs=0.03)
    assert segments["VIII"] > 0.5
