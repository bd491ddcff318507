"""How well the mean of five ROIs agrees with the mean of nine."""

import numpy as np

from dicomnode.learning.lab import Tables
from dicomnode.sdk import Picture
from dicomnode.sdk.drawing import Sheet
from dicomnode.validation.plots import draw_bland_altman
from pipelines.liver_pdff.lab.scoring import EACH_SCAN


def agreement(tables: Tables) -> list[Picture]:
    """A Bland-Altman and a correlation plot, of the scans that have both means."""
    rows = tables[EACH_SCAN]
    pairs = [(row["five_rois"], row["nine_rois"]) for row in rows]
    pairs = [pair for pair in pairs if None not in pair]
    if len(pairs) < 3:
        return []
    five, nine = np.array(pairs).T
    sheet = Sheet(f"Five ROIs against nine: {len(pairs)} of {len(rows)} simulated scans", 640)
    left, right = (sheet.chart((x, 0.15, 0.4, 0.7)) for x in (0.07, 0.57))
    draw_bland_altman(left, five, nine)
    left.set(xlabel="Mean of the two (PDFF, %)", ylabel="Five less nine (points)")
    slope, intercept = np.polyfit(nine, five, 1)
    right.scatter(nine, five, color="orange")
    right.axline((0, intercept), slope=slope, color="white")
    right.set(xlabel="Nine ROIs (PDFF, %)", ylabel="Five ROIs (PDFF, %)")
    right.title.set_text(f"r = {np.corrcoef(nine, five)[0, 1]:.3f}, slope {slope:.3f}")
    return [sheet.picture()]
