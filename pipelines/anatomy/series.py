"""What headers say of a series, for any pipeline's `Input`."""

from collections.abc import Sequence

from dicomnode.sdk.pipeline import Match

Condition = dict[str, str]
# Patterns for `word`. Each pipeline adds those that matter to it alone.
CHEST = ("chest", r"th?ora[xc]\w*", r"lung\w*")
TRUNK = ("cap", "tap")
HEAD_AND_NECK = ("neck", "head", "brain")
UNENHANCED = (r"nativ\w*", "plain", r"non.?con\w*", "pre")


def word(*patterns: str) -> Condition:
    """Any of some words; scanners join words with anything but letters."""
    return {"regex": rf"(?<![^\W\d_])({'|'.join(patterns)})(?![^\W\d_])"}


_PROJECTION = "This is a MIP or other projection, which distorts sizes and HU."
_MATERIAL = "This is an iodine or other material map, not HU."

NOT_ANATOMY: dict[str, Sequence[Match]] = {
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
        {"SeriesDescription": word("iodine", "[ij]od"), "ImageType": "DERIVED"},
    ],
}
"""Series whose values are not those of the tissue in each voxel."""
