"""How scanners name the image sets of a Dixon acquisition, and which of them make a job."""

from dataclasses import replace
from typing import Any

from dicomnode.sdk import Input, Together

_OTHER_MAPS = (
    "wf|water.?frac[a-z]*|good[a-z]*|gof|fit.?err[a-z]*|b0|field.?map|seg|segmentation|report"
    "|sub|subtr[a-z]*|mip"
)
_MR = Input(
    modality="MR",
    max_slice_mm=20.0,
    min_slices=3,
    optional=True,
    scale="mapped",
    refuse={
        "This is another map or a subtraction.": [
            {"ImageType": {"regex": f"^({_OTHER_MAPS})$"}},
            {"SeriesDescription": {"regex": rf"^({_OTHER_MAPS}):|[_ -]({_OTHER_MAPS})$"}},
        ]
    },
)


def _set(types: str, words: str, unless: str = "", is_map: bool = False) -> Input:
    """Known by a value of ImageType, else by a description's prefix (GE), else by its ending."""
    ending = rf"({words})([_ ](eff|map|nd|dis[23]d))*$"
    names: list[dict[str, Any]] = [
        {"ImageType": {"regex": f"^({types})$"}},
        {"SeriesDescription": {"regex": rf"^({words}) ?(\(.*\))?:"}},
        {"SeriesDescription": {"regex": f"_{ending}"}},
        {"SeriesDescription": {"regex": f"(^|[ .:-]){ending}"}},
    ]
    if is_map:  # "Liver PDFF" may be what the whole protocol is called
        names[-1]["ImageType"] = {"not": "ORIGINAL"}
    return replace(_MR, names=names, unless=unless)


INPUTS = {
    "fat_fraction": _set("fat_?frac(tion)?|ff|pdff", "fat.?frac(tion)?|ff|pdff", is_map=True),
    "water": _set("water|w", "water|w"),
    "in_phase": _set("in_?phase|ip", "in.?phase|in|ip"),
    "opposed_phase": _set(
        "(out(_of)?|opp(osed)?)_?phase|op", "(out(.of)?|opp(osed)?)(.?phase)?|op"
    ),
    "fat": _set("fat|f", "fat|f"),
    "r2star": _set("r2_?star.*", r"r2.?(\*|s|star)", is_map=True),
    # As the third value, T2_STAR only says how an image is weighted.
    "t2star": _set(
        r"t2_?star_map|([^\\]*\\){3,}t2_?star(\\.*)?", r"t2.?(\*|s|star)", "r2star", is_map=True
    ),
    "echoes": replace(
        _MR,
        names=[{}, {}, {}, {}, {"EchoTime": {"min": 0.3, "max": 30}}],
        refuse={
            **_MR.refuse,
            "These echoes are fat-suppressed or spin echoes, so they give no fat fraction.": [
                {"ScanOptions": ["FS", "SFS", "WE", "SPIR", "SPAIR"]},
                {"SpectrallySelectedSuppression": {"not": "NONE", "regex": "."}},
                {"SpectrallySelectedExcitation": ["WATER", "FAT"]},
                {"ScanningSequence": ["SE", "IR"]},
                {"EchoPulseSequence": "SPIN"},
                {"SeriesDescription": {"regex": r"(?<![a-z])(fs|fat.?sat|spair|spir)(?![a-z])"}},
            ],
        },
        each="EchoTime",
        unless="fat_fraction",
    ),
}

TOGETHER = Together(
    each_with=[{"fat_fraction": 1}, {"echoes": 3}],
    else_first_with=[
        {"water": 1, "fat": 1},
        {"in_phase": 1, "opposed_phase": 1},
        {"echoes": 2},
        *({name: 1} for name in ("water", "in_phase", "opposed_phase", "fat")),
    ],
    expected=[
        *([name] for name in ("fat_fraction", "water", "fat", "in_phase", "opposed_phase")),
        ["r2star", "t2star"],
    ],
)
