"""Training cubes for the classifier: nodules, blanks, and what the shipped U-Nets get wrong."""

from pathlib import Path

import numpy as np
from numpy.random import Generator

from dicomnode.learning.augmentation import turned_grid
from dicomnode.learning.folder import Spec
from dicomnode.learning.inference import TrainedModel
from dicomnode.learning.losses import IGNORE
from dicomnode.sdk import Array, Grid, Volume
from pipelines.anatomy.lab.scenes import Host, Scene, any_way
from pipelines.lung_nodules.detection import Candidate, peaks
from pipelines.lung_nodules.lab.outline_cases import around_pasted, around_real
from pipelines.lung_nodules.lab.sources import Patch, Sources, patch_dice
from pipelines.lung_nodules.views import CLASSIFIER_VIEW, with_size

_MODELS = Path(__file__).parent.parent / "models"
HARD_LOGIT = -4.0
_LOOKS = 3
Negatives = list[tuple[Host | Patch, Candidate]]


def shipped_finder(is_ct: bool) -> TrainedModel:
    """The U-Net that proposes candidates."""
    return TrainedModel.load(_MODELS / f"{'ct' if is_ct else 'mr'}_candidates")


def _mined(rng: Generator, sources: Sources, is_ct: bool) -> Negatives:
    """False candidates, down to faint ones, in each chest and patch seen in several ways."""
    model = shipped_finder(is_ct)
    spacing, negatives = model.spec.spacing_mm, []
    everything: list[Host | Patch] = [*sources.hosts, *(sources.patches if is_ct else ())]
    for source in everything * (_LOOKS if is_ct else 2 * _LOOKS):
        whole = source.lung.above(0.5).bounds_lps(8) if isinstance(source, Host) else None
        upright = model.grid_over(source.ct.grid, whole)
        zoom = np.diag(rng.choice([-1, 1], 3) * rng.uniform(0.8, 1.1))
        grid = turned_grid(upright.bounds_lps.mean(axis=0), upright.shape, spacing, zoom)
        scene = _scene(rng, source, grid, spacing, is_ct)
        logit = model.logits([scene.channels(rng)[not is_ct]], grid)["nodule"]
        marked = Volume(np.abs(scene.label), grid).above(0.05).grown(5).full()
        clear = Volume(np.where(marked, HARD_LOGIT - 1, logit.array), grid)
        found = peaks(clear, HARD_LOGIT)
        # Outside LIDC, small nodules are not marked, so a sure candidate may well be one.
        unmarked = is_ct and not source.name.startswith("lidc")
        negatives += [(source, one) for one in found if not (unmarked and one.logit > 2)]
    return negatives


def _scene(
    rng: Generator,
    source: Host | Patch,
    grid: Grid,
    spacing_mm: tuple[float, float, float],
    is_ct: bool,
) -> Scene:
    if isinstance(source, Patch):
        return source.scene(grid, spacing_mm)
    return source.scene(grid, spacing_mm, Sources.contrast(rng, is_ct))


class _Pool:
    """One split's cubes."""

    def __init__(self, sources: Sources) -> None:
        self._sources, rng = sources, np.random.default_rng(0)
        self._negatives = {is_ct: _mined(rng, sources, is_ct) for is_ct in (True, False)}
        weights = {
            is_ct: np.sqrt([one.confidence for _, one in some])
            for is_ct, some in self._negatives.items()
        }
        self._odds = {is_ct: np.cumsum(some) / some.sum() for is_ct, some in weights.items()}

    def sample(self, rng: Generator) -> tuple[Array, Array]:
        sources, is_ct, lot = self._sources, rng.random() < 0.78, rng.random()
        if lot < 0.2 and is_ct:
            scene = around_real(rng, sources.patch(rng), CLASSIFIER_VIEW)
        elif lot < 0.48:
            host = sources.host(rng)
            scene = around_pasted(rng, sources, host, CLASSIFIER_VIEW, is_ct, blank=lot > 0.4)
        else:
            scene = self._false_one(rng, is_ct, mined=lot < 0.9)
        quarter = CLASSIFIER_VIEW.side // 4
        middle = scene.label[quarter:-quarter, quarter:-quarter, quarter:-quarter]
        truth = float(middle.max() > 0.4) if lot < 0.4 else IGNORE * (middle.max() > 0.05)
        inputs = np.array(with_size(scene.channels(rng), scene.spacing_mm))
        return inputs, np.full((1, 1, 1, 1), IGNORE if lot < 0.4 and not truth else truth)

    def _false_one(self, rng: Generator, is_ct: bool, mined: bool) -> Scene:
        source: Host | Patch
        if mined:
            source, one = self._negatives[is_ct][np.searchsorted(self._odds[is_ct], rng.random())]
            centre, size_mm = one.centre_lps, one.size_mm
        else:  # the heart, the hilum and the diaphragm can pass for masses
            source = self._sources.host(rng)
            centre = source.somewhere(rng, vessel=0.3, hilum=0.35, outside=0.35)
            size_mm = float(np.exp(rng.uniform(np.log(6), np.log(80))))
        spacing = CLASSIFIER_VIEW.spacing_mm(size_mm * np.exp(rng.uniform(-0.3, 0.3)), is_ct)
        shape = (CLASSIFIER_VIEW.side,) * 3
        grid = turned_grid(centre + rng.uniform(-2, 2, 3), shape, spacing, any_way(rng, 0.25))
        return _scene(rng, source, grid, spacing, is_ct)


class ClassifierCases:
    """Implements `Cases`."""

    def __init__(self, data: Path, _: Spec) -> None:
        self._train = _Pool(Sources(data, "train"))
        self._validation = _Pool(Sources(data, "validation"))

    def sample(self, rng: Generator) -> tuple[Array, Array]:
        return self._train.sample(rng)

    def validate(self, model: TrainedModel) -> float:
        return patch_dice(model, self._validation.sample, 800)
