"""Which of a study's series suits the perforators best, as far as its header tells."""

from dicomnode.sdk import Input
from pipelines.anatomy.series import NOT_ANATOMY, UNENHANCED, word
from pipelines.perforators.gates import MOST_SLICE_MM

_NOT_ARTERIAL = word(*UNENHANCED, "unenhanced", "vnc", r"ven[oöe]\w*", r"delay\w*", "late")
_LEGS = word(
    "thighs?", "legs?", "run.?off", r"\w*bein\w*", "oberschenkel", "cuisses?", r"extrem\w*",
    r"perforat\w*",
)  # fmt: skip

ANGIOGRAM = Input(
    modality="CT",
    max_slice_mm=MOST_SLICE_MM,
    min_slices=40,
    refuse={
        **NOT_ANATOMY,
        "The bones have been removed from this series. Send the source series.": [
            {"SeriesDescription": {"regex": r"bone.?(remov|sub|free)|(w/?o|without|no).?bone"}}
        ],
    },
    prefer=[[{"SeriesDescription": {"not": _NOT_ARTERIAL}}], [{"SeriesDescription": _LEGS}]],
    enough_mm=500,
    repeats="first",
)
