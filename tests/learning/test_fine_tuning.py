import functools
import json
import re
import shlex
import shutil
from dataclasses import replace

import numpy as np
import pytest
from safetensors.torch import load_file
from typer.testing import CliRunner

from dicomnode.cli import app
from dicomnode.errors import Refusal, UsageError
from dicomnode.imaging.nifti import read_nifti, write_nifti
from dicomnode.learning import fine_tuning, lab
from dicomnode.learning.inference import TrainedModel
from dicomnode.learning.lab import recipe_of
from dicomnode.learning.site import Labelled, Site
from dicomnode.learning.site_cases import SiteCases
from dicomnode.learning.training import train
from dicomnode.testing import run_pipeline
from tests.conftest import ROOT
from tests.learning.sites import write_site
from tests.learning.test_training import RECIPE, SCAN, Blocks

SHIPPED = sorted(path.parent.name for path in ROOT.glob("pipelines/*/models/*/model.json"))
MANUAL = (ROOT / "docs" / "training.md").read_text()
COMMANDS = {
    words[1]: words
    for line in re.findall(r"^dicomnode (train \w+ --data sites/.*)$", MANUAL, re.M)
    if "--mix" not in (words := shlex.split(line, comments=True))
}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sites")
    return functools.cache(lambda kind: write_site(folder / kind, kind))


def command(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


@pytest.mark.parametrize("name", SHIPPED)
def test_the_manual_fine_tunes_each_shipped_model(name, site, tmp_path):
    data = site(COMMANDS[name][3].removeprefix("sites/"))
    command(*COMMANDS[name], "--data", data, "--out", tmp_path, "--steps", 1)
    pipeline, recipe = recipe_of(name)
    old, new = (load_file(f / "weights.safetensors") for f in (recipe.card.parent, tmp_path))
    changed = [key for key in old if not old[key].equal(new[key])]
    assert changed
    assert [k for k in changed if k.startswith(recipe.frozen) or "running_" in k] == []
    card = (tmp_path / "card.md").read_text()
    assert "Tuned on 1 of a site's own cases" in card
    assert "## Test figures" not in card
    assert "case_" not in card
    if name == "lesions":
        image = data / "case_0" / "image.nii"
        used = run_pipeline(pipeline, image, models=[tmp_path]).result["models"]
        assert "+site" in used["lesions"]


def test_a_missing_label_is_refused_before_training(site, tmp_path):
    data = shutil.copytree(site("liver"), tmp_path / "site")
    (data / "case_1" / "labels" / "lesion.nii").unlink()
    with pytest.raises(Refusal, match=r"case_1.*no label for lesion"):
        command("train", "lesions", "--data", data, "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("name", "kind", "label", "why"),
    [
        ("liver", "liver", "liver", "liver is empty"),
        ("matcher", "aorta", "aorta", "No aortic arch"),
    ],
)
def test_a_label_that_can_not_be_learnt_names_its_case(site, tmp_path, name, kind, label, why):
    data = shutil.copytree(site(kind), tmp_path / "site")
    for labels in data.glob("*/labels"):
        old = read_nifti(labels / f"{label}.nii")
        old.array[4:] = 0
        old.array[:4] = label == "aorta"
        old.array[:, 8:] = 0
        shutil.rmtree(labels)
        labels.mkdir()
        write_nifti(labels / f"{label}.nii", old.array, old.grid)
    with pytest.raises(Refusal, match=f"Case 'case_.': .*{why}"):
        command("train", name, "--data", data, "--out", tmp_path / "out", "--steps", 1)


def test_a_test_case_is_not_learnt_through_the_mix(site, tmp_path):
    data = shutil.copytree(site("liver"), tmp_path / "site")
    for number in range(2):
        ct = read_nifti(path := data / f"case_{number}" / "image.nii")
        shutil.copytree(path.parent, data / f"held_{number}")
        write_nifti(path, ct.array + 1, ct.grid)
    (data / "splits.json").write_text('{"test": ["held_0", "held_1"]}')
    for own, mix in ((data, site("liver")), (site("liver"), data)):
        with pytest.raises(Refusal, match=r"held_.*same Patient ID or image as .*case_"):
            command(
                "train",
                "lesions",
                "--data",
                own,
                "--mix",
                mix,
                "--out",
                tmp_path / "out",
                "--steps",
                1,
            )


def test_folders_that_would_spoil_a_run_are_refused(site, tmp_path):
    data = shutil.copytree(site("liver"), tmp_path / "site")
    words = ("train", "lesions", "--data", data, "--steps", 1, "--out")
    with pytest.raises(UsageError, match="would pass for a case"):
        command(*words, data / "tuned")
    start = shutil.copytree(recipe_of("lesions")[1].card.parent, tmp_path / "start")
    (start / "checkpoint.safetensors").touch()
    with pytest.raises(UsageError, match="is unfinished"):
        command(*words, tmp_path / "out", "--start", start)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["--ratio", "0.3"], "needs --mix"),
        (["--mix", ".", "--ratio", "30"], "between 0 and 1"),
        (["--preset", "paper"], "--start"),
        (["--start", ROOT / "pipelines/anatomy/models/liver"], "does not hold a model for lesions"),
    ],
)
def test_settings_that_can_not_be_meant(site, tmp_path, more, message):
    with pytest.raises(UsageError, match=message):
        command("train", "lesions", "--data", site("liver"), "--out", tmp_path, *more)


def test_scans_of_the_other_modality_are_no_training_data(site, tmp_path):
    with pytest.raises(UsageError, match="No training case has a scan that this model reads"):
        command("train", "mr_candidates", "--data", site("chest_ct"), "--out", tmp_path)


def test_a_name_that_two_labs_use_needs_its_pipeline(monkeypatch):
    labs = {name: lab.Lab({"liver": replace(RECIPE, seed=n)}, print) for n, name in enumerate("ab")}
    monkeypatch.setattr(lab, "installed_labs", lambda: labs)
    assert recipe_of("b/liver") == ("b", labs["b"].recipes["liver"])
    with pytest.raises(UsageError, match="a/liver or b/liver"):
        recipe_of("liver")


def test_patches_are_mixed_at_the_ratio():
    class Constant(float):
        def sample(self, _):
            return self

    mixed, rng = fine_tuning.Mixed(Constant(1), Constant(0), 0.3), np.random.default_rng(0)
    assert np.mean([mixed.sample(rng) for _ in range(2000)]) == pytest.approx(0.3, abs=0.03)


@pytest.fixture(scope="module")
def tuning(tmp_path_factory):
    """A site whose blocks are too faint for a model that has seen only bright ones."""
    start = tmp_path_factory.mktemp("start")
    train(RECIPE, "compact", start, start, lambda _: None)
    block = SCAN.above(400)
    faint = type(SCAN)(np.where(block.full(), 200, SCAN.array), SCAN.grid)
    case = Labelled("a", lambda: {"ct": faint}, lambda: {"block": block}, fingerprint="f")
    recipe = replace(
        fine_tuning.for_tuning(RECIPE),
        steps=120,
        learning_rate=0.01,
        site_cases=functools.partial(SiteCases, patch=(8, 16, 16)),
    )
    return fine_tuning.Tuning("block", recipe, start, Site([case], [case]), start, 0.5)


@pytest.fixture(scope="module")
def tuned(tuning, tmp_path_factory):
    out = tmp_path_factory.mktemp("tuned")
    return out, fine_tuning.fine_tune(tuning, out, lambda _: None)


def test_a_site_is_learnt_and_the_rest_is_not_forgotten(tuned):
    out, scores = tuned
    (before, after), _ = scores.values()
    assert (before < 0.3, after > 0.85) == (True, True)
    assert Blocks().validate(TrainedModel.load(out)) > 0.85
    assert f"| {before:.3f} | {after:.3f} |" in (out / "card.md").read_text()
    assert json.loads((out / "cases.json").read_bytes()) == ["f"]


def test_the_first_folder_needs_no_card_and_is_never_overwritten(tuning, tmp_path):
    start = shutil.copytree(tuning.start, tmp_path / "start")
    (start / "card.md").unlink()
    short = replace(tuning, start=start, recipe=replace(tuning.recipe, steps=1))
    assert fine_tuning.fine_tune(short, tmp_path / "out", print)
    with pytest.raises(UsageError, match="holds a finished model"):
        fine_tuning.fine_tune(short, start, print)


def test_it_resumes_only_with_the_same_settings(tuning, tuned, tmp_path):
    def interrupt(step):
        if step == 70:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fine_tuning.fine_tune(tuning, tmp_path, interrupt)
    with pytest.raises(UsageError, match="other cases or settings"):
        fine_tuning.fine_tune(replace(tuning, site_share=0.2), tmp_path, print)
    steps = []
    assert fine_tuning.fine_tune(tuning, tmp_path, steps.append) == tuned[1]
    assert steps[0] == 61
    weights = [(folder / "weights.safetensors").read_bytes() for folder in (tmp_path, tuned[0])]
    assert weights[0] == weights[1]
