"""Which of a study's series suits the liver best, as far as its header tells."""

from dicomnode.sdk import Input
from pipelines.anatomy.series import CHEST, HEAD_AND_NECK, NOT_ANATOMY, TRUNK, word

_ABDOMEN = word(r"\w*(abd|liver|leber|foie|hepat|fegato|body)\w*", *TRUNK, "ap")
_ELSEWHERE = word(*CHEST, *HEAD_AND_NECK, r"pelvi\w*")
_PORTAL = word(r"port(al|o|ale)\w*", "pvp?", r"ven([oö]\w*)?", r"vein\w*", "70 ?s(ec)?")
_UNENHANCED = word(
    "nativ[eo]?", "plain", r"pre(?!\W*(op|tace|rfa))(con\w*)?", r"non.?con\w*", "unenhanced",
    "w/?o", "without", "vnc", "vue", "nc", "c-", "sans", "ohne", "senza", "sin",
)  # fmt: skip
_OTHER_PHASE = word("art", r"art[eé]ri\w*", r"delay\w*", "late", r"equi\w*", r"\d+ ?min\w*")
_SHARP_KERNEL = r"lung|bone|edge|sharp|^bl|^[a-z]{1,2}[5-9]\d|^fc[38]\d|^y[a-f]|^[del]$"

LIVER_CT = Input(
    modality="CT",
    max_slice_mm=10.0,
    min_slices=10,
    refuse=NOT_ANATOMY,
    prefer=[
        [
            {"SeriesDescription": _ABDOMEN},
            {"SeriesDescription": {"not": _ELSEWHERE}},
        ],
        [{"SeriesDescription": {"not": _UNENHANCED}}],
        [{"SeriesDescription": _PORTAL}],
        [{"SeriesDescription": {"not": _OTHER_PHASE}}],
        [
            {"ContrastBolusAgent": {"regex": "^(?!none|no$)."}},
            {"SeriesDescription": word(r"c\+", "ce", "avec", "post")},
        ],
        [{"ConvolutionKernel": {"not": {"regex": _SHARP_KERNEL}}}],
    ],
    enough_mm=150,
    repeats="last",
)
