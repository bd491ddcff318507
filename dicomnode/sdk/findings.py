"""What a pipeline returns."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from dicomnode.errors import Unsound
from dicomnode.sdk import codes
from dicomnode.sdk.codes import Code
from dicomnode.sdk.grid import Array, Triple
from dicomnode.sdk.volume import Mask, Volume

Colour = tuple[int, int, int]
Line = tuple[Triple, Triple]
_SYMBOLS = {
    codes.MILLILITRE: "mL",
    codes.HOUNSFIELD: "HU",
    codes.COUNT: "",
    codes.SCORE: "",
    codes.FRACTION: "",
    codes.DEGREE: "degrees",
    codes.PER_SECOND: "1/s",
}


@dataclass(frozen=True)
class Kind:
    """A sort of finding. `name` is its `kind` in result.json."""

    name: str
    code: Code
    category: Code = codes.ORGAN
    colour: Colour = (255, 200, 60)
    site: Code | None = None
    optional: bool = False
    """`report` can do without any finding of this kind, as it must for an abnormality."""

    @property
    def may_be_dropped(self) -> bool:
        """Whether a reviewer may leave such a finding out of a result."""
        return self.optional or self.category == codes.ABNORMALITY


@dataclass(frozen=True)
class Measurement:
    """One number. `key` names it in result.json and ends in its unit."""

    key: str
    value: float
    concept: Code
    unit: Code
    derivation: Code | None = None
    line_lps: Line | None = None
    """The ends of the line along which a length was measured."""
    decimals: int = 0
    """The fewest to print. Millimetres and HU are otherwise printed whole."""

    def __post_init__(self) -> None:
        if self.value is None or not math.isfinite(self.value):
            raise Unsound(f"{self.key} is {self.value}. Leave out what can't be measured.")
        # Rounded once, so that every output holds the same number.
        object.__setattr__(self, "value", float(f"{self.value:.5g}"))

    @property
    def name(self) -> str:
        """What was measured, in words."""
        how = f", {self.derivation.meaning.lower()}" if self.derivation else ""
        return ("Attenuation" if self.concept == codes.ATTENUATION else self.concept.meaning) + how

    @property
    def symbol(self) -> str:
        """The unit as people write it."""
        return _SYMBOLS.get(self.unit, self.unit.value)

    def __str__(self) -> str:
        size = abs(self.value)
        whole = size >= 100 or self.unit in (
            codes.HOUNSFIELD,
            codes.COUNT,
            codes.MILLIMETRE,
            codes.DEGREE,
        )
        decimals = 0 if whole or not size else 1 if size >= 1 else 2
        return f"{self.value:z.{max(decimals, self.decimals)}f} {self.symbol}".strip()


@dataclass(frozen=True)
class Attribute:
    """A coded property, such as a side or a lobe. result.json gives the value's meaning."""

    key: str
    concept: Code
    value: Code


@dataclass(frozen=True)
class Finding:
    """Something found. Masks may overlap, and lie on the grid of the pipeline's first volume."""

    kind: Kind
    mask: Mask | None = None
    measurements: Sequence[Measurement] = ()
    attributes: Sequence[Attribute] = ()
    label: str = ""
    """By default, the meaning of the kind's code."""
    point_lps: Triple | None = None
    """By default, the mask's centroid. Without a mask, the SR gives it as a 3D point."""
    skin_lps: Triple | None = None
    """Where to mark it on the skin."""
    course_lps: Sequence[Triple] = ()
    """A vessel's centreline, downstream."""
    frame: int | None = None
    """The frame of an X-ray that this finding is about, from 1."""
    projection: Sequence[Sequence[float]] = ()
    """A 3 x 4 matrix from LPS millimetres to that frame's (column, row), the centre of its first
    pixel being (0, 0). On that frame, the SR marks each finding that is a point."""

    def __post_init__(self) -> None:
        if not (self.mask is None or _is_whole(self.mask)):
            raise Unsound("A mask must be a Mask that fits its grid. Use Mask.from_array.")
        object.__setattr__(self, "label", self.label or self.kind.code.meaning)
        if self.point_lps is None and self.mask:
            object.__setattr__(self, "point_lps", self.mask.centroid_lps)

    @property
    def marks(self) -> dict[str, Triple]:
        """The points that locate a finding without a mask: `point`, and `skin`."""
        points = {"point": self.point_lps, "skin": self.skin_lps}
        return {name: point for name, point in points.items() if point and not self.mask}

    def measurement(self, key: str) -> Measurement | None:
        """The measurement with this key, unless it was withheld."""
        return next((m for m in self.measurements if m.key == key), None)

    def value(self, key: str) -> float | None:
        """That measurement's number."""
        return next((m.value for m in self.measurements if m.key == key), None)

    def attribute(self, key: str) -> Code | None:
        """The value of the attribute with this key."""
        return next((a.value for a in self.attributes if a.key == key), None)


def _is_whole(mask: object) -> bool:
    if not isinstance(mask, Mask):
        return False
    sides = zip(mask.box, mask.grid.shape, strict=True)
    fills = mask.array.shape == tuple(part.stop - part.start for part in mask.box)
    is_inside = all(0 <= part.start <= part.stop <= size for part, size in sides)
    return fills and is_inside and mask.array.dtype == bool


@dataclass(frozen=True, eq=False)
class Picture:
    """RGB bytes, as (row, column, 3)."""

    title: str
    pixels: Array


@dataclass(frozen=True, eq=False)
class Mesh:
    """Triangles, as (triangle, corner, LPS), anticlockwise seen from outside."""

    triangles_lps: Array


@dataclass(frozen=True, eq=False)
class Map:
    """A quantity in each voxel of the first input's grid."""

    volume: Volume
    concept: Code
    unit: Code
    span: tuple[float, float]
    """The range that is stored, in 16 bits. Values beyond it are clipped."""
    window: tuple[float, float]
    """The range that a viewer shows at first."""


@dataclass(frozen=True)
class Report:
    """The findings that were kept, with totals added to them, and all that is drawn from them."""

    findings: Sequence[Finding]
    notes: Sequence[str] = ()
    """Sentences that every reader should see: what was searched, and what the numbers are not."""
    pictures: Sequence[Picture] = ()
    meshes: Mapping[str, Mesh] = field(default_factory=dict)
    maps: Mapping[str, Map] = field(default_factory=dict)
