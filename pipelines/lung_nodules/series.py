"""Which of a study's series suits the lungs best, as far as its header tells."""

from dicomnode.sdk import Input
from pipelines.anatomy.series import CHEST, HEAD_AND_NECK, NOT_ANATOMY, TRUNK, word

_ELSEWHERE = word(r"\w*(abd|liver|leber|pelvi)\w*", *HEAD_AND_NECK, "hals", r"\w*spine")
_CHEST = word(*CHEST, *TRUNK, r"pulmo\w*", "poumons?")
_NOT_ANATOMICAL = word(
    "e?adc", "dwi", "diff(usion)?", "tracew", "sub", r"subtr\w*", r"t[12].?map\w*"
)

CHEST_SCAN = Input(
    modality=("CT", "MR"),
    max_slice_mm=8.0,
    min_slices=10,
    refuse={
        **NOT_ANATOMY,
        "This MR series is not T1- or T2-weighted anatomy. Send one that is.": [
            {"Modality": "MR", "SeriesDescription": _NOT_ANATOMICAL},
            {
                "Modality": "MR",
                "ImageType": ["DIFFUSION", "*ADC", "P", "PHASE", "*MAP", "FAT", "F"],
            },
            {"Modality": "MR", "ImageType": ["FAT_FRAC*", "FF"]},
            {"Modality": "MR", "DiffusionBValue": {"min": 100}},
            {"Modality": "MR", "ComplexImageComponent": ["PHASE", "REAL", "IMAGINARY"]},
        ],
    },
    prefer=[
        [{"SeriesDescription": _CHEST}, {"SeriesDescription": {"not": _ELSEWHERE}}],
        [{"Modality": "CT"}],
        [{"SeriesDescription": {"not": word(r"ex(s?pir\w*|p)", "prone")}}],
        [{"Modality": "MR", "SeriesDescription": {"regex": "t2|stir|haste|blade|ssfse"}}],
    ],
    enough_mm=280,
    repeats="first",
)
