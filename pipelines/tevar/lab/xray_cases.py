"""Radiographs of the training chests, for the 2D U-Net and for the two learned starts."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.random import Generator
from scipy import special

from dicomnode.learning.inference import TrainedModel
from dicomnode.learning.lab import Split
from dicomnode.learning.site import Labelled, Site, naming
from dicomnode.sdk import Array, Grid, Mask, Volume
from pipelines.tevar import MODELS
from pipelines.tevar.arch import Arch, top_of
from pipelines.tevar.drr import Caster
from pipelines.tevar.guessing import REACH, SCREEN, EncodedCT, picture_of
from pipelines.tevar.lab.arches import VARIANTS, angiogram, sketched
from pipelines.tevar.lab.chests import STEP_MM, chests
from pipelines.tevar.lab.cnn import pair_of
from pipelines.tevar.lab.exposure import WATER_PER_MM, View, devices, either_way, exposed
from pipelines.tevar.scene import Scene
from pipelines.tevar.xray import Frame

_BONE_MM = 9.0
"""A ray through this much bone is labelled bone."""
_NEAR_MM = 30.0
_BLOOD_HU = 60.0


@dataclass(frozen=True)
class _Patient:
    """A training chest, stretched to stand for another."""

    cta: Volume
    bone: Mask
    arch_lps: Array
    aorta_lps: Array
    tissue: Caster

    def xray(self, rng: Generator) -> tuple[View, Frame]:
        view = View.random(rng, self.arch_lps, 112)
        integral = self.tissue.cast(view.pose, view.screen)[0] + devices(rng, view, self.aorta_lps)
        pixels, _ = either_way(rng, exposed(rng, integral, view.screen.pixel_mm[0]))
        return view, view.frame(pixels)


def _patients(rng: Generator, data: Path | Site, split: Split, each: int) -> Iterator[_Patient]:
    if isinstance(data, Site):
        for case in data.train if split == "train" else data.validation:
            with naming(case.name):
                yield _site_patient(rng, case)
        return
    for chest in (one for one in chests(data, split) if one.branches is None):
        for n in range(each):
            scale = np.exp(rng.uniform(-0.13, 0.13, 3))
            own = chest.ct.grid
            source = Grid.regular(own.shape, own.origin_lps * scale, own.steps_lps * scale)
            cta = angiogram(rng, chest.name, chest.ct, chest.bone, VARIANTS[n % 4]).ct
            yield _Patient(
                Volume(cta.array, source),
                Mask.from_array(chest.bone, source),
                chest.top_lps * scale,
                sketched(chest.name).points_lps * scale,
                _tissue(rng, Volume(chest.ct.array, source)),
            )


def _site_patient(rng: Generator, case: Labelled) -> _Patient:
    """A CTA, whose X-rays are cast without the contrast. Unlabelled bone is the shipped model's."""
    image, masks = case.image(), case.masks()
    thorax = TrainedModel.load(MODELS / "thorax")
    cta = image.on(thorax.grid_over(image.grid))
    if "bone" in masks:
        bone = masks["bone"].share_on(cta.grid) > 0.5
    else:
        bone = thorax.logits([thorax.read(cta, cta.grid)], cta.grid)["bone"].array > 0
    arch = Arch.of(Volume(masks["aorta"].share_on(cta.grid) - 0.5, cta.grid))
    plain = Volume(np.where(bone, cta.array, cta.array.clip(max=_BLOOD_HU)), cta.grid)
    skeleton = Mask.from_array(bone, cta.grid)
    return _Patient(cta, skeleton, top_of(arch.mask), arch.course_lps, _tissue(rng, plain))


def _tissue(rng: Generator, ct: Volume) -> Caster:
    grid = Grid.axial(ct.grid.bounds_lps, (1.25 * STEP_MM,) * 3)
    hu = ct.on(grid).array
    harder = hu + rng.uniform(0, 1.2) * (hu - 100).clip(0)
    return Caster(Volume((harder + 1000).clip(0) * WATER_PER_MM / 1000, grid))


class _Pool:
    """Samples made once. A subclass says what the network is given for one patient."""

    patients, views = 12, 90

    def __init__(self, data: Path | Site, _: object) -> None:
        rng = np.random.default_rng(0)
        self._train, self._held = (
            [
                (inputs.astype(np.float16), target)
                for one in some
                for inputs, target in self.samples(rng, one)
            ]
            for some in (
                _patients(rng, data, "train", self.patients),
                _patients(rng, data, "validation", 1),
            )
        )

    def samples(self, rng: Generator, patient: _Patient) -> Iterator[tuple[Array, Array]]:
        raise NotImplementedError

    def sample(self, rng: Generator) -> tuple[Array, Array]:
        """One of the pool."""
        return self._train[rng.integers(len(self._train))]

    def _answers(self, model: TrainedModel) -> tuple[Array, Array]:
        inputs, targets = map(np.array, zip(*self._held, strict=True))
        return special.expit(model.each(inputs)), targets

    def validate(self, model: TrainedModel) -> float:
        """The share of starts that put the arch within 30 mm of its place."""
        found, true = self._answers(model)
        off_mm = (2 * (found - true)).reshape(-1, 6)[:, :2] * REACH[:2]
        return float(np.mean(np.linalg.norm(off_mm, axis=1) < _NEAR_MM))


class BoneCases(_Pool):
    """Labelled by threshold in the CT. A tenth are blank, as after subtraction."""

    patients, views = 6, 100

    def samples(self, rng: Generator, patient: _Patient) -> Iterator[tuple[Array, Array]]:
        bone = Caster(Volume(patient.bone.full(), patient.bone.grid))
        for n in range(self.views):
            view, frame = patient.xray(rng)
            label = np.clip(bone.cast(view.pose, SCREEN)[0] / _BONE_MM - 0.5, 0, 1)
            if n % 10 == 0:
                blank = devices(rng, view, patient.aorta_lps)
                frame, label = view.frame(exposed(rng, blank, view.screen.pixel_mm[0])), 0 * label
            yield (
                picture_of(frame, np.eye(2))[None, None],
                (label * frame.exposed_on(SCREEN))[None, None].astype(np.float16),
            )

    def validate(self, model: TrainedModel) -> float:
        """Dice."""
        found, true = (one > 0.5 for one in self._answers(model))
        return float(2 * (found & true).sum() / (found.sum() + true.sum()))


def _target(view: View) -> Array:
    return np.asarray(view.step / REACH / 2 + 0.5)[:, None, None, None]


class MatcherCases(_Pool):
    """The shipped U-Nets' encoders are frozen, as in the paper."""

    def samples(self, rng: Generator, patient: _Patient) -> Iterator[tuple[Array, Array]]:
        ct = EncodedCT(patient.cta, patient.arch_lps, TrainedModel.load(MODELS / "thorax"))
        shots = [patient.xray(rng) for _ in range(self.views)]
        pictures = np.array([picture_of(frame, np.eye(2)) for _, frame in shots])[:, None, None]
        features = TrainedModel.load(MODELS / "xray_bone").each(pictures, encode=True)
        for (view, frame), own in zip(shots, features, strict=True):
            yield ct.tokens(frame, own), _target(view)


class CNNCases(_Pool):
    """The same views."""

    def samples(self, rng: Generator, patient: _Patient) -> Iterator[tuple[Array, Array]]:
        scene = Scene.of(patient.cta, patient.bone, patient.arch_lps)
        for view, frame in (patient.xray(rng) for _ in range(self.views)):
            yield pair_of(scene, frame), _target(view)
