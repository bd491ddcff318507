"""The learned start: what the two encoders and the transformer are given, and what they answer."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from dicomnode.sdk import Array, Grid, Model, Volume
from pipelines.tevar import networks as networks  # registers the transformer
from pipelines.tevar.camera import Pose, Screen, laid_out
from pipelines.tevar.matching import Detail
from pipelines.tevar.xray import Frame

SCREEN = Screen.square(128, 2.5)
XRAY_TOKENS = 64
REACH = np.array([150.0, 150.0, 120.0, 0.15, 0.15, 0.15])
"""The largest step of each parameter, from the arch at the isocentre, that can be answered."""
_CT_SHAPE, _CT_MIDDLE_MM = (96, 96, 128), np.array([-15.0, 10.0, -30.0])
_WAVES = np.array([1.0, 2.0, 4.0]) * np.pi / 2


def picture_of(frame: Frame, layout: Array) -> Array:
    """A frame as the 2D U-Net takes it: upright, with its edges evened out."""
    image = Detail(frame.exposed_on(SCREEN), SCREEN.pixel_mm[0])(frame.on(SCREEN)) / 2.5
    right, down = np.broadcast_arrays(*(mm / SCREEN.pixel_mm[0] for mm in SCREEN.offsets_mm))
    column, row = np.round(
        np.tensordot(layout, [right, down], 1) + (SCREEN.shape[0] - 1) / 2
    ).astype(int)
    return np.asarray(image[row, column], np.float32)


def _tokens(features: Array, places: Array) -> Array:
    """Rows of an encoder's features, each with waves of its place, which runs from -1 to 1."""
    phases = (places[..., None] * _WAVES).reshape(len(places), -1)
    return np.hstack(
        [features.reshape(len(features), -1).T, places, np.sin(phases), np.cos(phases)]
    )


@dataclass(frozen=True)
class EncodedCT:
    """The 3D encoder's view of the chest around the arch."""

    ct: Volume
    arch_lps: Array
    model: Model

    @cached_property
    def _features(self) -> tuple[Array, Array]:
        half_mm = (np.array(_CT_SHAPE[::-1]) - 1) * 1.0
        middle = self.arch_lps + _CT_MIDDLE_MM
        grid = self.model.grid_over(
            Grid.axial(np.array([middle - half_mm, middle + half_mm]), (2.0, 2.0, 2.0))
        )
        features = self.model.each([[self.model.read(self.ct, grid)]], encode=True)[0]
        stride = grid.shape[0] / features.shape[1]
        cells = (np.argwhere(np.ones(features.shape[1:])) + 0.5) * stride - 0.5
        return features, grid.to_lps(cells) - self.arch_lps

    def tokens(self, frame: Frame, xray_features: Array) -> Array:
        """The transformer's input. The CT's places are given along the picture's own axes."""
        features, away_mm = self._features
        seen = np.argwhere(np.ones(xray_features.shape[1:]))[:, ::-1] / 3.5 - (1, 1, 0)
        xray = _tokens(xray_features, seen)
        carm = np.zeros((1, xray.shape[1]))
        # DICOM has no angle for the L-arm, the paper's first: the others already allow for it.
        carm[0, :5] = np.divide(
            (
                0,
                frame.primary_deg,
                frame.secondary_deg,
                frame.source_mm - 770,
                frame.detector_mm - 1050,
            ),
            (1, 40, 10, 50, 200),
        )
        rows = np.r_[carm, xray, _tokens(features, away_mm @ frame.upright_axes.T / 160)]
        return np.asarray(rows.T[:, None, None], np.float32)


def centred(frame: Frame, arch_lps: Array) -> Pose:
    """The pose of an upright picture with the top of the arch at the isocentre."""
    return Pose(frame.upright_axes, arch_lps, frame.source_mm)


def pose_from(logits: Array, frame: Frame, arch_lps: Array, layout: Array) -> Pose:
    """What a network's six answers mean."""
    pose = centred(frame, arch_lps).moved((2 * special.expit(logits.ravel()) - 1) * REACH)
    return Pose(laid_out(pose.axes, layout), pose.isocentre_lps, pose.source_mm)


@dataclass(frozen=True)
class Guesser:
    """The three networks, for one CT."""

    ct: EncodedCT
    xray_bone: Model
    matcher: Model

    def pose(self, frame: Frame, layout: Array) -> Pose:
        """Where the transformer puts the patient."""
        features = self.xray_bone.each([[picture_of(frame, layout)[None]]], encode=True)[0]
        logits = self.matcher.each(self.ct.tokens(frame, features)[None])
        return pose_from(logits, frame, self.ct.arch_lps, layout)

    def bone_share(self, frame: Frame) -> float:
        """How much of the exposed picture shows bone."""
        logits = self.xray_bone.each([[picture_of(frame, np.eye(2))[None]]])[0, 0, 0]
        return float((logits > 0).sum() / max(frame.exposed_on(SCREEN).sum(), 1))
