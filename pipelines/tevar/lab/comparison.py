"""The paper's comparison (section 4.3): each start and the optimiser, alone and together."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dicomnode.learning.inference import TrainedModel
from dicomnode.sdk import Finding, Volume
from pipelines.tevar import MODELS, terms
from pipelines.tevar.arch import top_of
from pipelines.tevar.camera import Pose
from pipelines.tevar.guessing import EncodedCT, Guesser, centred, pose_from
from pipelines.tevar.lab.cnn import pair_of
from pipelines.tevar.lab.recipes import CNN_START
from pipelines.tevar.matching import PIXELS_MM, Fit, Level, Measure
from pipelines.tevar.prepared import Anatomy
from pipelines.tevar.registration import register
from pipelines.tevar.scene import Scene
from pipelines.tevar.xray import Frame

_PICTURES = (300, 150)
"""That Powell's method may render at the coarse and the middle level."""


@dataclass(frozen=True)
class Methods:
    """Ways to register one prepared CT."""

    scene: Scene
    guesser: Guesser
    cnn: TrainedModel

    @classmethod
    def of(cls, ct: Volume, prepared: list[Finding]) -> "Methods":
        """With the shipped models."""
        aorta, bone = (Anatomy(prepared).mask(kind) for kind in (terms.AORTA, terms.BONE))
        assert aorta
        assert bone
        thorax, flat, matcher = (
            TrainedModel.load(MODELS / n) for n in ("thorax", "xray_bone", "matcher")
        )
        guesser = Guesser(EncodedCT(ct, top_of(aorta), thorax), flat, matcher)
        return cls(Scene.of(ct, bone, top_of(aorta)), guesser, TrainedModel.load(CNN_START))

    def each(self, frame: Frame, sign: int) -> dict[str, Callable[[], Pose]]:
        """Powell's method is told the picture's polarity; the shipped way finds it for itself."""
        arch, upright = self.scene.arch_lps, np.eye(2)

        def powell(start: Pose, measure: Measure = "cross-correlation") -> Pose:
            fit = Fit(start, sign)
            for pixel_mm, pictures in zip(PIXELS_MM, _PICTURES, strict=False):
                fit = Level(self.scene, frame, pixel_mm).by_powell(fit, measure, pictures)
            return fit.pose

        def cnn() -> Pose:
            return pose_from(self.cnn.each(pair_of(self.scene, frame)[None]), frame, arch, upright)

        return {
            "Powell, cross-correlation": lambda: powell(centred(frame, arch)),
            "Powell, mutual information": lambda: powell(
                centred(frame, arch), "mutual information"
            ),
            "CNN": cnn,
            "transformer": lambda: self.guesser.pose(frame, upright),
            "CNN and Powell": lambda: powell(cnn()),
            "transformer and Powell": lambda: powell(self.guesser.pose(frame, upright)),
            "as shipped": lambda: register(self.scene, frame, self.guesser).fit.pose,
        }
