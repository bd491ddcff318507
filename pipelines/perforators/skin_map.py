"""The page that goes to theatre: the perforators where a tape measure will find them."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Circle, Polygon
from matplotlib.ticker import MultipleLocator

from dicomnode.sdk import Finding, Picture
from dicomnode.sdk.drawing import Sheet
from pipelines.perforators import terms

_LISTED = 10
_LEG = np.array(
    [
        (0.08, 3.3),
        (1.05, 3.3),
        (1.1, 2.6),
        (0.85, 0.9),
        (0.8, 0),
        (0.3, 0),
        (0.25, 0.9),
        (0.08, 2.4),
    ]
)


def skin_map(side: int, findings: Sequence[Finding]) -> list[Picture]:
    """The skin unrolled about the line, as seen facing the patient; nothing without the line."""
    lengths_mm = [value for f in findings if (value := f.value("line_length_mm"))]
    if not lengths_mm:
        return []
    name, half_cm = terms.SIDES[side].meaning.upper(), lengths_mm[0] / 20
    sheet = Sheet(f"Skin map of the {name} thigh", 1500, for_print=True)
    sheet.text(0.6, 0.985, name, 64, weight="bold")
    _which_leg(sheet.panel((0.86, 0.86, 0.12, 0.125)), side)
    axes = sheet.figure.add_axes((0.06, 0.06, 0.5, 0.88), aspect="equal")
    perforators = terms.of_kind(findings, terms.PERFORATOR)
    places = {terms.tag(one): place for one in perforators if (place := _place_cm(one))}
    reach = np.array([-7, 11, *(across for across, _ in places.values())])
    _paper(axes, side, half_cm, (np.floor(reach.min()) - 2, np.ceil(reach.max()) + 2))
    axes.text(0.5, 0.9, name, size=70, color="0.88", weight="bold", ha="center", va="center",
              transform=axes.transAxes, zorder=0)  # fmt: skip
    for tag, place in places.items():
        axes.plot(*place, "o", color="red", markersize=9, markeredgecolor="black")
        axes.annotate(tag, place, (7, 5), textcoords="offset points", size=14, weight="bold")
    text = [
        f"The line is {2 * half_cm:.1f} cm long over the skin.",
        "Measure along it from its midpoint,",
        "then square to it. Not to scale on paper:",
        "use a tape, and confirm with Doppler.\n",
        *([_entry(one) for one in perforators[:_LISTED]] or ["No perforator was detected."]),
        *["More are listed in the report."] * (len(perforators) > _LISTED),
    ]
    sheet.text(0.6, 0.85, "\n".join(text), 13)
    return [sheet.picture()]


def _place_cm(perforator: Finding) -> tuple[float, float] | None:
    across, along = perforator.value("across_mm"), perforator.value("along_mm")
    return None if across is None or along is None else (across / 10, along / 10)


def _entry(perforator: Finding) -> str:
    place, course, source = _place_cm(perforator), *map(perforator.attribute, ("type", "source"))
    where = "not on the map"
    if place:
        across, along = place
        where = (
            f"{abs(along):.1f} cm {'distal' if along > 0 else 'proximal'}, "
            f"{abs(across):.1f} cm {'lateral' if across > 0 else 'medial'}"
        )
    size, pedicle = (perforator.measurement(key) for key in ("diameter_mm", "pedicle_length_mm"))
    first = [str(size or "below resolution"), *([course.meaning.lower()] if course else [])]
    second = [
        source.meaning.lower() if source else "source not traced",
        *([f"pedicle {pedicle}"] if pedicle else []),
    ]
    return f"{terms.tag(perforator)}  {where}\n      {', '.join(first)}\n      {', '.join(second)}"


def _paper(axes: Axes, side: int, half_cm: float, across_cm: tuple[float, float]) -> None:
    """The centimetre grid, the line with its marks, and the scale bar."""
    axes.set(xlim=across_cm[::side], ylim=(half_cm + 4, -half_cm - 2.5))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MultipleLocator(5))
        axis.set_minor_locator(MultipleLocator(1))
        axis.set_major_formatter(lambda value, _: f"{abs(value):g}")
    axes.grid(which="minor", color="0.85", linewidth=0.6)
    axes.grid(which="major", color="0.55", linewidth=0.9)
    axes.plot([0, 0, 0], [-half_cm, 0, half_cm], "-+", color="navy", linewidth=2, markersize=20)
    axes.add_patch(Circle((0, 0), 3, fill=False, color="navy", linestyle="--"))
    ends = {
        "Anterior superior iliac spine": -half_cm - 0.9,
        "Lateral border of the patella": half_cm + 1.3,
    }
    for words, level in ends.items():
        axes.text(0, level, words, color="navy", size=13, ha="center", weight="bold")
    for words, across in (("MEDIAL", across_cm[0] + 0.8), ("LATERAL", across_cm[1] - 0.8)):
        axes.text(across, 0, words, size=15, rotation=90, ha="center", va="center", weight="bold")
    axes.plot([5, 10], [half_cm + 3.2] * 2, color="black", linewidth=5, solid_capstyle="butt")
    axes.text(7.5, half_cm + 2.8, "5 cm", size=13, ha="center")
    axes.set_ylabel("Centimetres from the midpoint; the circle's radius is 3 cm", size=12)


def _which_leg(axes: Axes, side: int) -> None:
    """Both legs from the front, with this one filled."""
    for sign, code in terms.SIDES.items():
        colour = "red" if sign == side else "white"
        axes.add_patch(Polygon(_LEG * (sign, 1), facecolor=colour, edgecolor="black"))
        axes.text(0.55 * sign, 2.3, code.meaning[0], size=16, weight="bold", ha="center")
    axes.set(xlim=(-1.3, 1.3), ylim=(-0.1, 3.4), aspect="equal")
