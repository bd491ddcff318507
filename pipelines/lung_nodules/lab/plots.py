"""The FROC curve."""

from dicomnode.learning.lab import Tables
from dicomnode.sdk import Picture
from dicomnode.sdk.drawing import Sheet
from pipelines.lung_nodules.lab.scoring import FROC


def froc(tables: Tables) -> list[Picture]:
    """Sensitivity against false findings."""
    *rows, mean = tables[FROC]
    rates = [row["false_per_scan"] for row in rows]
    sheet = Sheet(f"FROC of real nodules pasted into real CT: mean {mean['sensitivity']:.3f}", 640)
    axes = sheet.chart((0.08, 0.15, 0.88, 0.73))
    axes.plot(rates, [row["sensitivity"] for row in rows], "o-", color="orange")
    axes.set(xscale="log", ylim=(0, 1.02))
    axes.set(xlabel="False findings in a scan", ylabel="Share found of nodules of 6 mm or more")
    axes.set_xticks(rates, [f"{rate:g}" for rate in rates])
    axes.minorticks_off()
    axes.grid(color="0.3")
    return [sheet.picture()]
