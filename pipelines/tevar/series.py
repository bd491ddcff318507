"""Which X-rays can be registered, and which CT suits the arch best, as far as headers tell."""

from dicomnode.sdk import Input
from pipelines.anatomy.series import CHEST, HEAD_AND_NECK, NOT_ANATOMY, TRUNK, UNENHANCED, word

_CHEST = word(*CHEST, *TRUNK, r"aort\w*", "tevar")
_ELSEWHERE = word(
    *HEAD_AND_NECK, r"carotid\w*", r"abd\w*", r"pelvi\w*", "liver", r"\w*spine", "legs?", "knee",
    "run.?off",
)  # fmt: skip

XRAY = Input(
    modality=("XA", "RF"),
    min_slices=1,
    refuse={
        "This X-ray is subtracted, so it shows no bone. Send the unsubtracted run.": [
            {"ImageType": ["SUB", "SUBTRACT*", "*_SUB"]}
        ]
    },
)
CHEST_CTA = Input(
    modality="CT",
    max_slice_mm=3.0,
    min_slices=30,
    refuse={
        **NOT_ANATOMY,
        "This CT is of another part of the body. Send a CT angiogram of the chest.": [
            {"SeriesDescription": {**_ELSEWHERE, "not": _CHEST}},
            {"BodyPartExamined": _ELSEWHERE, "SeriesDescription": {"not": _CHEST}},
        ],
    },
    prefer=[
        [{"SeriesDescription": {"not": word(*UNENHANCED)}}],
        [{"SeriesDescription": word("cta", r"angio\w*", r"arteri\w*", r"aort\w*")}],
    ],
    enough_mm=250,
    repeats="first",
    prior_days=365,
)
