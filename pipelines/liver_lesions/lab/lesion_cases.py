"""Training patches for the lesion network: real tumours, planted ones, and look-alikes."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from dicomnode.learning import augmentation
from dicomnode.learning.folder import Spec
from dicomnode.learning.inference import TrainedModel
from dicomnode.learning.losses import IGNORE
from dicomnode.learning.metrics import dice
from dicomnode.learning.site import Labelled, Site
from dicomnode.learning.site_cases import check_both
from dicomnode.sdk.grid import Array, Grid
from dicomnode.sdk.volume import Mask
from pipelines.anatomy.lab.datasets import Scan, labelled, scans
from pipelines.anatomy.lab.tumours import Look, plant
from pipelines.anatomy.parenchyma import parenchyma_hu
from pipelines.liver_lesions.channels import lesion_channels

_PATCH = (16, 64, 64)


@dataclass(frozen=True)
class _Case:
    grid: Grid
    image: Array
    liver: Array
    lesions: Array
    scored: Array
    """The liver and a margin, less whatever may be an unlabelled lesion."""
    liver_hu: float
    liver_points: Array
    dark_points: Array
    """Places that are darker than liver and no lesion: fissures, gallbladder, the dome."""
    lesion_points: list[Array]


def _prepare(scan: Scan | Labelled, spec: Spec) -> _Case:
    source, masks = scan.image(), scan.masks()
    bounds = np.clip(masks["liver"].bounds_lps(25), *source.grid.bounds_lps)
    grid = Grid.axial(bounds, spec.spacing_mm)
    image, liver = source.on(grid, window=spec.window).array, masks["liver"].share_on(grid)
    lesions = masks.get("lesion", Mask.empty(source.grid)).share_on(grid)
    inside = liver > 0.5
    liver_hu = parenchyma_hu(image, inside)
    scored = ndimage.maximum_filter(inside, (3, 9, 9))
    smooth = ndimage.gaussian_filter(image, (0.5, 1.5, 1.5))
    dark = (smooth < liver_hu - 20) & (smooth > -10)
    if "lesion" not in masks:
        # organs_ct labels no lesions, though some of its livers have them.
        core = ndimage.minimum_filter(inside, (3, 5, 5))
        scored &= ~(ndimage.maximum_filter(dark & core, (3, 7, 7)) & inside)
        scored |= masks["gallbladder"].share_on(grid) > 0.3
    dark &= scored & ~ndimage.maximum_filter(lesions > 0.5, (3, 7, 7))
    labels, count = ndimage.label(lesions > 0.5)
    points = np.argwhere(labels)
    each = [points[labels[tuple(points.T)] == number] for number in range(1, count + 1)]
    return _Case(
        grid, image, liver, lesions, scored.astype(np.float32), liver_hu,
        np.argwhere(inside)[::7], np.argwhere(dark)[::3], each,
    )  # fmt: skip


class LesionCases:
    """Implements `Cases`."""

    def __init__(self, data: Path | Site, spec: Spec) -> None:
        self._spec = spec
        self._labelled = [_prepare(scan, spec) for scan in labelled(data, "train", "liver_ct")]
        livers = scans(data, "train", "organs_ct") if isinstance(data, Path) else []
        self._all = self._labelled + [_prepare(scan, spec) for scan in livers]
        self._with_tumours = [case for case in self._labelled if case.lesion_points]
        held = (_prepare(scan, spec) for scan in labelled(data, "validation", "liver_ct"))
        self._validation = [case for case in held if case.lesion_points]
        check_both(self._with_tumours, self._validation, "a lesion")
        weights = np.array(
            [sum(len(p) ** 0.15 for p in c.lesion_points) for c in self._with_tumours]
        )
        self._weights = weights**0.5 / (weights**0.5).sum()

    def sample(self, rng: Generator) -> tuple[Array, Array]:
        spec, draw = self._spec, rng.random()
        real, planted = draw < 0.4, draw > 0.65
        if real:
            case = self._with_tumours[rng.choice(len(self._weights), p=self._weights)]
            sizes = np.array([len(points) ** 0.25 for points in case.lesion_points])
            points = case.lesion_points[rng.choice(len(sizes), p=sizes / sizes.sum())]
        else:
            cases = self._all if planted or rng.random() < 0.4 else self._labelled
            case = cases[rng.integers(len(cases))]
            points = (
                case.dark_points
                if rng.random() < 0.5 and len(case.dark_points)
                else case.liver_points
            )
        centre = points[rng.integers(len(points))] + rng.uniform(-1, 1, 3) * (3, 20, 20)
        warp = augmentation.Warp(
            rng,
            case.grid.shape,
            spec.spacing_mm,
            centre,
            _PATCH,
            degrees=(30, 10, 10),
            zoom=0.25,
            bend_mm=3,
        )
        image, lesions = warp(case.image), warp(case.lesions)
        if real and rng.random() < 0.35:  # the same tumour, fainter or bolder
            image = image + (image - case.liver_hu) * lesions * np.float32(rng.uniform(-0.6, 0.3))
        if planted:
            lesions = np.maximum(lesions, self._plant(rng, case, image, warp(case.liver)))
        if rng.random() < 0.4:  # uneven perfusion or fat, which is no lesion
            drift = augmentation.smooth_noise(rng, _PATCH, (24, 48, 48)) * np.float32(
                rng.uniform(0, 8)
            )
            image = image + drift * np.clip((image - spec.window[0]) / 60, 0, 1)
        gain, shift = np.exp(rng.uniform(-0.35, 0.2)), rng.normal(0, 12)
        low, high = spec.window
        liver_hu = float(np.clip(case.liver_hu + shift, 20, max(150, case.liver_hu)))
        knots = np.array([case.liver_hu - 45, case.liver_hu, case.liver_hu + 45])
        moved = liver_hu + (knots - case.liver_hu) * gain
        free = (knots > low) & (knots < high)
        image = np.interp(image, [low, *knots[free], high], [low, *moved[free], high]).astype(
            np.float32
        )
        image = augmentation.other_scanner(rng, image, spec.spacing_mm, low, noise=14)
        inputs = np.stack(lesion_channels(image, spec.window, liver_hu + rng.normal(0, 3)))
        targets = np.where(warp.inside & (warp(case.scored, nearest=True) > 0), lesions, IGNORE)[
            None
        ]
        flips = tuple(axis for axis in (1, 2, 3) if rng.random() < 0.2)
        return np.flip(inputs, flips), np.flip(targets, flips)

    def _plant(self, rng: Generator, case: _Case, image: Array, liver: Array) -> Array:
        planted, inside = np.zeros(_PATCH, bool), np.flatnonzero(liver > 0.5)
        for _ in range(rng.integers(1, 4) if inside.size else 0):
            centre = np.array(np.unravel_index(rng.choice(inside), _PATCH))
            faint = rng.random() < 0.35 and case.liver_hu < 140
            size_mm = rng.uniform(18, 60) if faint else 5 * 28 ** (rng.random() ** 1.4)
            look: Look | None = "washout" if faint else None
            spacing_mm = self._spec.spacing_mm
            planted |= plant(rng, image, liver, spacing_mm, centre, size_mm, case.liver_hu, look)
        return planted

    def validate(self, model: TrainedModel) -> float:
        scores = []
        for case in self._validation:
            channels = lesion_channels(case.image, model.window, case.liver_hu)
            logit = model.logits(channels, case.grid)["lesion"].array
            found = Mask.from_array((logit > 0) & (case.liver > 0.5), case.grid)
            scores.append(dice(found, Mask.from_array(case.lesions > 0.5, case.grid)))
        return float(np.mean(scores))
