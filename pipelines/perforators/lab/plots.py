"""Sensitivity against diameter and noise."""

from dicomnode.learning.lab import Tables
from dicomnode.sdk import Picture
from dicomnode.sdk.drawing import Sheet
from pipelines.perforators.lab.scoring import BY_NOISE, BY_SIZE


def sensitivity(tables: Tables) -> list[Picture]:
    """A bar for each range, with its counts."""
    sheet = Sheet("Simulated perforators that were found", 520)
    charts = {BY_SIZE: "Diameter at the fascia, mm", BY_NOISE: "Noise, HU"}
    for left, (title, unit) in zip((0.06, 0.56), charts.items(), strict=True):
        rows = [row for row in tables[title] if row["perforators"]]
        axes = sheet.chart((left, 0.18, 0.42, 0.65))
        ranges = [f"{row['from']:g} to {row['to']:g}" for row in rows]
        bars = axes.bar(ranges, [row["found"] / row["perforators"] for row in rows], color="orange")
        axes.bar_label(bars, [f"{r['found']}/{r['perforators']}" for r in rows], color="white")
        axes.set(title=title, xlabel=unit, ylim=(0, 1.08))
    return [sheet.picture()]
