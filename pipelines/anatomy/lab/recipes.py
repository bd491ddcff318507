"""How the anatomy models are trained."""

from functools import partial

from dicomnode.learning.folder import Spec
from dicomnode.learning.site_cases import SiteCases
from dicomnode.learning.training import Recipe
from pipelines.anatomy import MODELS, chest
from pipelines.anatomy.couinaud import GRID_STEP_MM, NUMERALS
from pipelines.anatomy.lab.couinaud_cases import SEGMENTS, CouinaudCases
from pipelines.anatomy.lab.datasets import LIVER_WINDOW_HU
from pipelines.anatomy.lab.liver_cases import CoarseCases
from pipelines.anatomy.lab.lung_cases import LungCases, lung_site_cases
from pipelines.anatomy.lab.outline_cases import OutlineCases

LIVER_COARSE = Recipe(
    presets={
        "compact": Spec(
            version="1.0",
            evidence="real",
            architecture="unet",
            arguments={"widths": [8, 24, 48, 64, 96]},
            inputs=("ct",),
            outputs=("liver", "spleen", "kidneys", "aorta", "portal_vein", "stomach"),
            spacing_mm=(5.0, 5.0, 5.0),
            window=LIVER_WINDOW_HU,
        )
    },
    cases=CoarseCases,
    site_cases=partial(SiteCases, patch=CoarseCases.patch),
    needs=("liver",),
    card=MODELS / "liver_coarse" / "card.md",
    steps=4500,
    batch_size=2,
    output_weights=(1.0, 0.1, 0.1, 0.1, 0.1, 0.05),
)

LIVER = Recipe(
    presets={
        "compact": Spec(
            version="1.0",
            evidence="real",
            architecture="unet",
            arguments={"widths": [8, 24, 48, 64], "refines": True},
            inputs=("ct", "coarse_logit"),
            outputs=("liver",),
            spacing_mm=(2.5, 2.0, 2.0),
            threshold=0.42,  # at which the validation volumes are unbiased
            window=LIVER_WINDOW_HU,
        )
    },
    cases=OutlineCases,
    site_cases=lambda site, model: OutlineCases(site, model.spec),
    needs=("liver",),
    card=MODELS / "liver" / "card.md",
    steps=4000,
    batch_size=4,
    learning_rate=4e-3,
)

COUINAUD = Recipe(
    presets={
        "compact": Spec(
            version="1.0",
            evidence="real",
            architecture="unet",
            arguments={"widths": [8, 16, 32, 48]},
            inputs=("liver", "headward", "backward", "leftward"),
            outputs=NUMERALS,
            spacing_mm=(GRID_STEP_MM,) * 3,
            window=(0.0, 1.0),
        )
    },
    cases=CouinaudCases,
    site_cases=lambda site, model: CouinaudCases(site, model.spec),
    needs=("liver", *SEGMENTS),
    card=MODELS / "couinaud" / "card.md",
    steps=1200,
    batch_size=2,
    learning_rate=6e-3,
    output_weights=(0.125,) * 8,
)

LUNGS = Recipe(
    presets={
        "compact": Spec(
            version="1.0",
            evidence="simulated",
            architecture="unet",
            arguments={"widths": [8, 24, 48, 64, 96]},
            inputs=chest.CHANNELS,
            outputs=("right", "left", "upper", "lower", "mass"),
            spacing_mm=(5.0, 5.0, 5.0),
            window=chest.WINDOW_HU,
        )
    },
    cases=LungCases,
    site_cases=lung_site_cases,
    needs=("right_lung", "left_lung"),
    card=MODELS / "lungs" / "card.md",
    steps=4000,
    batch_size=2,
    learning_rate=6e-3,
    output_weights=(0.5, 0.5, 0.15, 0.15, 0.4),
    validations=3,
)
