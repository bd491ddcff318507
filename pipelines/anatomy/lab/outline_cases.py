"""Training patches for the fine liver network, which corrects the shipped coarse one."""

from pathlib import Path

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from dicomnode.learning import augmentation
from dicomnode.learning.folder import Spec
from dicomnode.learning.inference import TrainedModel, scaled
from dicomnode.learning.losses import IGNORE
from dicomnode.learning.metrics import dice
from dicomnode.learning.site import Site
from dicomnode.sdk import Array
from pipelines.anatomy.lab.datasets import LIVER_COLLECTIONS, labelled
from pipelines.anatomy.lab.liver_cases import prepare, vary
from pipelines.anatomy.lab.tumours import plant
from pipelines.anatomy.liver import LIVER_MODELS, prior_channel, refine, survey

_PATCH = (32, 56, 56)


class OutlineCases:
    """Implements `Cases`. Patches lie on the liver's edge, or where the coarse network is wrong."""

    def __init__(self, data: Path | Site, spec: Spec) -> None:
        self._spec = spec
        coarse = TrainedModel.load(LIVER_MODELS["liver_coarse"])
        self._cases = []
        for scan in labelled(data, "train", *LIVER_COLLECTIONS):
            case = prepare(scan, spec)
            logit = survey(scan.image(), coarse).logits["liver"].on(case.grid).array
            edge = (case.liver > 0.1) & (case.liver < 0.9)
            wrong = ndimage.minimum_filter((logit > 0) != (case.liver > 0.5), 2)
            places = [np.argwhere(where) for where in (edge, wrong) if where.any()]
            self._cases.append((case, logit.clip(-6, 6), places))
        self._validation = [
            (image := scan.image(), survey(image, coarse), scan.masks()["liver"])
            for scan in labelled(data, "validation", *LIVER_COLLECTIONS)
        ]

    def sample(self, rng: Generator) -> tuple[Array, Array]:
        spec = self._spec
        case, logit, places = self._cases[rng.integers(len(self._cases))]
        points = places[rng.integers(len(places))]
        centre = points[rng.integers(len(points))] + rng.uniform(-1, 1, 3) * (8, 14, 14)
        warp = augmentation.Warp(rng, case.grid.shape, spec.spacing_mm, centre, _PATCH, bend_mm=4)
        image, liver, prior = warp(case.image), warp(case.liver), warp(logit)
        if rng.random() < 0.12:  # a mass beside the liver, which the coarse network tends to annex
            beside = np.argwhere((liver < 0.1) & (prior > -4) & (image > spec.window[0] + 10))
            if len(beside):
                centre, size_mm = beside[rng.integers(len(beside))], rng.uniform(30, 110)
                free = 1 - ndimage.maximum_filter(liver, (1, 3, 3))
                mass = plant(rng, image, free, spec.spacing_mm, centre, size_mm, case.liver_hu)
                prior = np.where(mass, np.maximum(prior, rng.uniform(-4, 2)), prior)
        if rng.random() < 0.7:
            image = vary(rng, case, image, liver, spec, noise_hu=14)
        # On scans that it has not seen, the coarse network is wrong more often than on these.
        doubt = augmentation.smooth_noise(rng, _PATCH, np.array((10, 12, 12)) * rng.uniform(0.7, 2))
        prior = prior * rng.uniform(0.6, 1.2) + doubt * rng.uniform(0, 3)
        seen = augmentation.shorter_scan(rng, warp.inside) if rng.random() < 0.08 else warp.inside
        inputs = np.where(seen, np.stack([scaled(image, spec.window), prior_channel(prior)]), -1)
        return inputs, np.where(seen, liver, IGNORE)[None]

    def validate(self, model: TrainedModel) -> float:
        scores = [
            dice(refine(image, found, model).above(0, on=image.grid), truth)
            for image, found, truth in self._validation
        ]
        return float(np.mean(scores))
