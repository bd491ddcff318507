"""Which of a study's series suits the liver best, as far as its header tells."""

from dicomnode.sdk import Input

Condition = dict[str, str]


def _word(*patterns: str) -> Condition:
    """Any of some words; scanners join words with anything but letters."""
    return {"regex": rf"(?<![^\W\d_])({'|'.join(patterns)})(?![^\W\d_])"}


_ABDOMEN = _word(r"\w*(abd|liver|leber|foie|hepat|fegato|body)\w*", "cap", "tap", "ap")
_ELSEWHERE = _word("chest", r"th?ora[xc]\w*", r"lung\w*", "neck", "head", "brain", r"pelvi\w*")
_PORTAL = _word(r"port(al|o|ale)\w*", "pvp?", r"ven([oö]\w*)?", r"vein\w*", "70 ?s(ec)?")
_UNENHANCED = _word(
    "nativ[eo]?", "plain", r"pre(?!\W*(op|tace|rfa))(con\w*)?", r"non.?con\w*", "unenhanced",
    "w/?o", "without", "vnc", "vue", "nc", "c-", "sans", "ohne", "senza", "sin",
)  # fmt: skip
_OTHER_PHASE = _word("art", r"art[eé]ri\w*", r"delay\w*", "late", r"equi\w*", r"\d+ ?min\w*")
_SHARP_KERNEL = r"lung|bone|edge|sharp|^bl|^[a-z]{1,2}[5-9]\d|^fc[38]\d|^y[a-f]|^[del]$"
_PROJECTION = "This is a MIP or other projection, which distorts sizes and HU."
_MATERIAL = "This is an iodine or other material map, not HU."

LIVER_CT = Input(
    modality="CT",
    max_slice_mm=10.0,
    min_slices=10,
    refuse={
        f"{_PROJECTION} Send the source series.": [
            {"ImageType": {"regex": "(?<![a-z])(mip|m(in|ax).?ip|maximum|minimum|vrt)(?![a-z])"}},
            {"SeriesDescription": {"regex": "(mip|min.?ip)s?(?![a-z])"}},
        ],
        f"{_MATERIAL} Send the conventional series.": [
            {
                "ImageType": [
                    "*IODINE*",
                    "MAT_*",
                    "MD",
                    "* MD",
                    "*EFF*Z*",
                    "Z_EFF*",
                    "ELECTRON*",
                    "SUBTR*",
                ]
            },
            {"SeriesDescription": {"regex": r"\w ?\((water|iodine)\)|z.?eff|electron|subtr"}},
            {
                "SeriesDescription": {
                    "regex": r"(iodine|[ij]od)\W*(map|density|no water|overlay|karte|$)",
                    "not": {"regex": "(mit|with|avec) [ij]od"},
                }
            },
            {"SeriesDescription": _word("iodine", "[ij]od"), "ImageType": "DERIVED"},
        ],
    },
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
            {"SeriesDescription": _word(r"c\+", "ce", "avec", "post")},
        ],
        [{"ConvolutionKernel": {"not": {"regex": _SHARP_KERNEL}}}],
    ],
    enough_mm=150,
    repeats="last",
)
