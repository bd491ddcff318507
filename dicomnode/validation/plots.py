"""Bland-Altman plots."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes

from dicomnode.sdk import Array, Picture
from dicomnode.sdk.drawing import Sheet
from dicomnode.validation.intervals import LEAST_CASES, limit_of_agreement
from dicomnode.validation.scores import Pair


def draw_bland_altman(axes: Axes, found: Array, reference: Array) -> None:
    """Each difference against the mean of the two, with the bias and the limits of agreement."""
    differences = found - reference
    axes.scatter((found + reference) / 2, differences, color="orange", zorder=3)
    axes.axhline(0, color="0.4", linewidth=0.8)
    if len(differences) < LEAST_CASES:
        axes.title.set_text("Too few pairs for limits of agreement")
        return
    low, high = (limit_of_agreement([differences.tolist()], side).value for side in (-1, 1))
    for level, style in ((low, "--"), (differences.mean(), "-"), (high, "--")):
        axes.axhline(level, color="white", linestyle=style)
    axes.title.set_text(f"Bias {differences.mean():z.2f}, limits {low:z.2f} to {high:z.2f}")


def agreement_plot(subject: str, pairs: Mapping[str, Sequence[Pair]]) -> Picture:
    """A plot for each model, on the same axes."""
    sheet, width = Sheet(subject, 480), 1 / len(pairs)
    charts = [sheet.chart((n * width + 0.07, 0.18, width - 0.09, 0.6)) for n in range(len(pairs))]
    for n, (axes, (side, some)) in enumerate(zip(charts, pairs.items(), strict=True)):
        if n:
            axes.sharex(charts[0])
            axes.sharey(charts[0])
        values = np.array([(p.found, p.reference) for p in some if p.found is not None])
        draw_bland_altman(axes, *values.reshape(-1, 2).T)
        axes.set(xlabel="Mean of the two", ylabel="Pipeline less reference")
        sheet.text(n * width + 0.07, 0.89, f"{side}: {len(values)} of {len(some)} measured", 12)
    return sheet.picture()
