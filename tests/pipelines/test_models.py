"""The model folders in the repository."""

import pytest

from dicomnode.learning.folder import read_folder
from dicomnode.learning.lab import installed_labs
from tests.conftest import ROOT

RECIPES = {name: one for lab in installed_labs().values() for name, one in lab.recipes.items()}


@pytest.mark.parametrize("name", RECIPES)
def test_a_model_is_what_its_recipe_makes(name):
    recipe = RECIPES[name]
    assert read_folder(recipe.card.parent)[0] == recipe.presets["compact"]
    assert f"step {recipe.steps} of {recipe.steps}" in recipe.card.read_text()


def test_every_shipped_model_has_a_recipe_and_test_figures_and_is_small():
    folders = [path.parent for path in ROOT.glob("pipelines/*/models/*/model.json")]
    assert {folder.name for folder in folders} <= set(RECIPES)
    assert [f.name for f in folders if "## Test figures" not in (f / "card.md").read_text()] == []
    sizes = [(folder / "weights.safetensors").stat().st_size for folder in folders]
    assert (max(sizes) < 8e6, sum(sizes) < 50e6) == (True, True)
