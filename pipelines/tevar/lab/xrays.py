"""X-rays for scoring, cast by nanodrr through a patient who has breathed since the CT."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from scipy import ndimage

from dicomnode.imaging.writer import write_xray
from dicomnode.sdk import Array, Volume
from pipelines.anatomy import planar
from pipelines.anatomy.lab.tubes import Tube, drawn, segments_of
from pipelines.tevar.camera import Pose, Screen
from pipelines.tevar.lab.arches import sketched
from pipelines.tevar.lab.exposure import View, devices, either_way, exposed
from pipelines.tevar.lab.sketches import ENHANCED

PIXELS = 384
_MOST_RIB_MM, _MOST_DIAPHRAGM_MM = 8.0, 25.0


class Nanodrr:
    """Another project's ray caster, with its own conversion of HU. The extra `dev` installs it."""

    def __init__(self, ct: Volume) -> None:
        import torchio
        from nanodrr.data import Subject

        affine = np.eye(4)
        affine[:3] = np.c_[ct.grid.steps_lps[::-1].T, ct.grid.origin_lps]
        voxels = torch.from_numpy(np.ascontiguousarray(ct.array.T, np.float32))[None]
        image = torchio.ScalarImage(tensor=voxels, affine=affine)  # type: ignore[no-untyped-call]
        self._subject = Subject.from_images(image)

    @torch.inference_mode()
    def cast(self, pose: Pose, screen: Screen, samples: int = 220) -> Array:
        """Line integrals. Its detector is put at twice the isocentre's distance."""
        from nanodrr.camera import make_k_inv
        from nanodrr.drr import render

        far_mm, (down_mm, right_mm) = 2 * pose.source_mm, screen.pixel_mm
        lens = make_k_inv(far_mm, 2 * right_mm, 2 * down_mm, 0, 0, *screen.shape, torch.float32)
        place = torch.eye(4)
        place[:3] = torch.from_numpy(np.c_[pose.axes.T, pose.source_lps])
        image = render(
            self._subject, lens, place[None], torch.tensor([far_mm]), *screen.shape, samples
        )
        return np.asarray(image[0, 0].numpy())


@dataclass(frozen=True)
class Patient:
    """A chest on the operating table."""

    aorta: Tube
    caster: Nanodrr

    @classmethod
    def of(cls, rng: Generator, name: str, ct: Volume) -> "Patient":
        """Without the CT's contrast, and with the ribs and the diaphragm moved."""
        aorta = sketched(name)
        hu = _unenhanced(ct, aorta) if name in ENHANCED else ct.array
        return cls(aorta, Nanodrr(Volume(_breathed(rng, hu, ct, aorta), ct.grid)))

    @property
    def arch_lps(self) -> Array:
        """The top of the arch."""
        top = self.aorta.points_lps[:, 2].argmax()
        return np.asarray(self.aorta.points_lps[top] + np.array([0, 0, self.aorta.radii_mm[top]]))

    def xray(self, rng: Generator, view: View) -> tuple[Array, int]:
        """A picture, and its polarity. One in five is raw."""
        integral = self.caster.cast(view.pose, view.screen) + devices(
            rng, view, self.aorta.points_lps
        )
        return either_way(rng, exposed(rng, integral, view.screen.pixel_mm[0], rng.random() < 0.2))


def write_view(view: View, frames: Array, path: Path, **tags: Any) -> Path:
    """An XA file with the header that a C-arm would give this view."""
    at_detector_mm = np.multiply(view.screen.pixel_mm, view.detector_mm / view.pose.source_mm)
    geometry = {
        "PositionerPrimaryAngle": view.primary_deg,
        "PositionerSecondaryAngle": view.secondary_deg,
        "DistanceSourceToPatient": view.pose.source_mm,
        "DistanceSourceToDetector": view.detector_mm,
        "ImagerPixelSpacing": at_detector_mm.round(6).tolist(),
    }
    return write_xray(frames, path, **(geometry | tags))


def _unenhanced(ct: Volume, aorta: Tube) -> Array:
    """Blood's attenuation in the aorta, and deep in the chest around its root."""
    root = aorta.points_lps[0]
    around = np.array([root + np.array([25, 0, -40]), aorta.points_lps[8], aorta.points_lps[20]])
    tubes = [Tube(aorta.points_lps, aorta.radii_mm + 2, aorta.hu)]
    tubes += [Tube(np.array([point, point + 1]), np.full(2, 52.0), np.zeros(2)) for point in around]
    depth_mm = (
        planar.each_slice(lambda hu: planar.depth(planar.filled(hu > -400)), ct.array)
        * ct.grid.spacing_mm[1]
    )
    blood = (drawn(segments_of(tubes), ct.grid)[0] > 0.5) & (depth_mm > 32)
    return np.where(blood, np.minimum(ct.array, 45), ct.array)


def _breathed(rng: Generator, hu: Array, ct: Volume, aorta: Tube) -> Array:
    """The spine stays. Ribs rise the more the farther from it, and the diaphragm rises most."""
    grid, top = ct.grid, int(aorta.points_lps[:, 2].argmax())
    behind = aorta.points_lps[top + 20] + np.array([-20, 15, 0])
    places = grid.to_lps(np.insert(np.moveaxis(np.indices(grid.shape[1:]), 0, -1), 0, 0, axis=-1))
    away_mm = np.linalg.norm(places[..., :2] - behind[:2], axis=-1)
    depth_mm = planar.depth(planar.filled(hu[len(hu) // 2] > -400)) * grid.spacing_mm[1]
    ribs = rng.choice([-1, 1]) * rng.uniform(1, _MOST_RIB_MM) * np.clip((away_mm - 35) / 110, 0, 1)
    inner = ndimage.gaussian_filter(
        np.clip((away_mm - 30) / 30, 0, 1) * np.clip((depth_mm - 25) / 25, 0, 1), 3
    )
    below_mm = aorta.points_lps[top, 2] - grid.to_lps([(n, 0, 0) for n in range(len(hu))])[:, 2]
    diaphragm = rng.uniform(-1, 1) * _MOST_DIAPHRAGM_MM * np.clip((below_mm - 30) / 130, 0, 1)
    source = (
        np.arange(len(hu))[:, None, None]
        - (ribs + diaphragm[:, None, None] * inner) / grid.spacing_mm[0]
    )
    first = np.clip(np.floor(source), 0, len(hu) - 2).astype(int)
    below, above = (np.take_along_axis(hu, first + n, axis=0) for n in (0, 1))
    return np.asarray(below + (above - below) * np.clip(source - first, 0, 1), np.float32)
