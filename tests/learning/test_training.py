import dataclasses
from pathlib import Path

import numpy as np
import pytest
import torch

from dicomnode.errors import UsageError
from dicomnode.learning import inference, metrics
from dicomnode.learning.augmentation import Warp
from dicomnode.learning.folder import Spec, read_folder
from dicomnode.learning.inference import TrainedModel, scaled
from dicomnode.learning.losses import IGNORE, LOSSES, boundary_of, loss_of
from dicomnode.learning.training import Recipe, train
from dicomnode.sdk import Mask
from tests.support.scans import lopsided, upright

SCAN = lopsided()
SPEC = Spec(
    version="0.1", evidence="phantom", architecture="unet", arguments={"widths": [8, 8]},
    inputs=("ct",), outputs=("block",), spacing_mm=(2, 1.5, 1), window=(-100, 900),
)  # fmt: skip


class Blocks:
    def sample(self, rng):
        image = Warp(rng, SCAN.grid.shape, (2, 1.5, 1), np.array([4, 8, 14]), (8, 16, 16))(
            SCAN.array.astype("f4")
        )
        return scaled(image, SPEC.window)[None], (image > 400)[None]

    def validate(self, model):
        return metrics.dice(model.segment(SCAN), SCAN.above(400))


RECIPE = Recipe(
    {"compact": SPEC},
    lambda *_: Blocks(),
    Path(__file__).with_name("card.md"),
    120,
    2,
    learning_rate=0.02,
    validations=2,
)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    train(RECIPE, "compact", folder, folder, lambda _: None)
    return folder


def test_a_trained_folder_loads_and_segments(trained):
    assert Blocks().validate(TrainedModel.load(trained)) > 0.9
    assert sorted(path.name for path in trained.iterdir()) == [
        "card.md",
        "model.json",
        "weights.safetensors",
    ]
    card = (trained / "card.md").read_text()
    assert card.startswith("# Blocks")
    assert "evidence level `phantom`" in card
    assert "Test figures" not in card


def test_a_resumed_run_equals_an_unbroken_one(trained, tmp_path):
    def interrupt(step):
        if step == 70:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(RECIPE, "compact", tmp_path, tmp_path, interrupt)
    steps = []
    train(RECIPE, "compact", tmp_path, tmp_path, steps.append)
    assert steps[0] == 61
    assert (tmp_path / "weights.safetensors").read_bytes() == (
        trained / "weights.safetensors"
    ).read_bytes()


def test_a_finished_model_is_not_overwritten(trained):
    with pytest.raises(UsageError, match="finished model"):
        train(dataclasses.replace(RECIPE, steps=1), "compact", trained, trained, print)


def test_tiles_give_what_one_pass_gives(trained, monkeypatch):
    model, scan = TrainedModel.load(trained), lopsided(upright(91))
    whole = model.predict(scan)["block"].array
    monkeypatch.setattr(inference, "_TILE_VOXELS", 12_000)
    np.testing.assert_allclose(model.predict(scan)["block"].array, whole, atol=0.2)


def test_a_loaded_model_answers_as_the_network_that_was_saved(trained):
    loaded, saved = TrainedModel.load(trained), TrainedModel(*read_folder(trained))
    assert not any(isinstance(one, torch.nn.BatchNorm3d) for one in loaded.network.modules())
    np.testing.assert_allclose(*(m.predict(SCAN)["block"].array for m in (loaded, saved)), atol=0.3)


def test_a_damaged_model_folder_is_named(trained, tmp_path):
    (tmp_path / "model.json").write_bytes((trained / "model.json").read_bytes())
    (tmp_path / "weights.safetensors").write_bytes(b"half")
    with pytest.raises(UsageError, match="not a usable model folder"):
        TrainedModel.load(tmp_path)


@pytest.mark.parametrize("name", LOSSES)
def test_each_loss_falls_towards_the_truth_and_ignores_what_is_not_scored(name):
    truth = torch.zeros(1, 1, 8, 8, 8)
    truth[..., 2:6, 2:6, 2:6] = 1
    right = 12 * truth - 6
    truth[..., 0, 0, 0] = IGNORE
    wrong = right.roll(2, -1).requires_grad_()
    losses = [loss_of([name], logits, truth, torch.ones(1)) for logits in (right, wrong)]
    losses[1].backward()
    assert losses[0] < losses[1] / 10
    assert (wrong.grad[..., 0, 0, 0], wrong.grad.abs().sum() > 0) == (0, True)


def test_a_boundary_lies_on_both_sides_of_an_edge():
    targets = torch.tensor([IGNORE, 0, 0, 1, 1, 1, 0]).reshape(1, 1, 1, 1, -1).expand(1, 1, 2, 2, 7)
    assert boundary_of(targets)[0, 0, 0, 0].tolist() == [IGNORE, 0, 1, 1, 0, 1, 1]


def bar(start, stop):
    return Mask.from_array(
        np.ones((1, 1, stop - start)), upright(), (slice(0, 1), slice(0, 1), slice(start, stop))
    )


def test_metrics_by_hand():
    figures = metrics.overlap_figures(bar(0, 4), bar(2, 8))
    assert figures == pytest.approx(
        {
            "dice": 0.4,
            "jaccard": 0.25,
            "sensitivity": 1 / 3,
            "accuracy": 1 - 6 / 6240,
            "auc": (1 / 3 + 1 - 2 / 6234) / 2,
        }
    )
    assert metrics.average_hausdorff_mm(bar(0, 4), bar(2, 8)) == pytest.approx((3 / 4 + 10 / 6) / 2)


def test_one_finding_finds_one_lesion_at_most():
    assert metrics.matches([bar(0, 9), bar(19, 26)], [bar(0, 3), bar(4, 9), bar(10, 20)]) == {1: 0}
    assert metrics.matches([], [bar(0, 3)]) == {}
