"""A site's own pipelines, found by the entry points beside this file. None needs a model."""

import os
import threading
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from dicomnode.sdk import (
    Finding,
    Input,
    Kind,
    Mask,
    Measurement,
    Option,
    Picture,
    Pipeline,
    Refusal,
    Report,
    Together,
    attenuation_of,
    codes,
    diameters_of,
    volume_of,
)

SPOT = Kind("spot", codes.LESION, codes.ABNORMALITY)
WHOLE = Kind("whole", codes.LIVER, colour=(90, 200, 255))
FIT = Kind("registration", codes.private("FIT", "Fit"), optional=True)


class Bright(Pipeline):
    """All above a threshold."""

    inputs = {"ct": Input(modality="CT", max_slice_mm=6.0)}
    options = {"above": Option(300.0, low=-2000, high=5000)}

    def run(self, case):
        ct = case.volume("ct")
        mask = Mask.from_array(ct.array > case.options["above"], ct.grid)
        if not mask:
            raise Refusal("Nothing is bright. Send another series.")
        return [
            Finding(SPOT, mask, [volume_of(mask), *diameters_of(mask), *attenuation_of(ct, mask)])
        ]


class Spots(Pipeline):
    """Each bright part, and a point for their total. `report` sorts and names them."""

    inputs = {"scan": Input(modality=("CT", "MR"))}

    def run(self, case):
        scan = case.volume("scan")
        parts = Mask.from_array(scan.array > 300, scan.grid).components()
        corner, skin = (tuple(scan.grid.to_lps(at)) for at in ([1, 2, 3], [5, 17, 20]))
        return [
            Finding(WHOLE, point_lps=corner, skin_lps=skin),
            *(Finding(SPOT, m, [volume_of(m)]) for m in parts),
        ]

    def report(self, case, findings):
        whole, *spots = findings
        total = sum(spot.measurements[0].value for spot in spots)
        whole = replace(
            whole, measurements=[Measurement("volume_ml", total, codes.VOLUME, codes.MILLILITRE)]
        )
        spots = [replace(spot, label=f"Spot {n}") for n, spot in enumerate(spots[::-1], start=1)]
        return Report([whole, *spots], pictures=super().report(case, [*spots, whole]).pictures)


class Pair(Pipeline):
    """How much brighter one series is than another."""

    inputs = {
        "after": Input(modality="CT", match={"SeriesDescription": "*after*"}),
        "before": Input(modality="CT", match={"SeriesDescription": "*before*"}),
    }

    def run(self, case):
        after, before = case.volume("after"), case.volume("before")
        mask = after.above(300)
        gain = after.values(mask).mean() - before.values(mask).mean()
        return [
            Finding(SPOT, mask, [Measurement("gain_hu", gain, codes.ATTENUATION, codes.HOUNSFIELD)])
        ]


class Trio(Pipeline):
    """Waits for three image sets, and does with what comes."""

    inputs = {
        name: Input(modality="CT", optional=True, names=[{"SeriesDescription": f"*{name}"}])
        for name in ("red", "green", "blue")
    }
    together = Together([{"red": 1}], [], [["red"], ["green"], ["blue"]])

    def run(self, case):
        mask = case.volume("red").above(300)
        return [Finding(SPOT, mask, [volume_of(mask)])]


class Overlay(Pipeline):
    """Marks a CT's bright block on X-rays, where it moves ten columns with each frame."""

    inputs = {
        "xray": Input(modality=("XA", "RF"), refuse={"It is subtracted.": [{"ImageType": "SUB"}]}),
        "ct": Input(modality="CT", max_slice_mm=3.0, prior_days=365),
    }

    def run(self, case):
        found = list(case.stored["ct"] if "ct" in case.stored else self._prepare(case))
        if "xray" not in case.inputs:
            return found
        case.warn(f"Stored: {'ct' in case.stored}. Dated: {case.dates.get('ct')}.")
        return found + [
            Finding(
                FIT,
                frame=n + 1,
                projection=((1, 0, 0, 10 * n + 1 / 3), (0, 0, 1, -20), (0, 0, 0, 1)),
            )
            for n in range(len(case.projection("xray").array))
        ]

    def _prepare(self, case):
        block = case.volume("ct").above(300)
        if not block:
            raise Refusal("Nothing is bright. Send another series.")
        case.warn("The block is rough.")
        return [
            Finding(WHOLE, block, [volume_of(block)]),
            Finding(SPOT, point_lps=block.centroid_lps, label="Middle"),
            Finding(SPOT, point_lps=(0.0, 0.0, 500.0), label="Far away"),
        ]

    def report(self, case, findings):
        return Report(findings, pictures=[Picture("Overlay", np.zeros((40, 60, 3), np.uint8))])


class Waits(Bright):
    """Takes its time, or waits for as long as the file `gate` exists."""

    version = os.environ.get("WAITS_VERSION", "1.0")
    options = {**Bright.options, "seconds": Option(0.0, low=0), "gate": Option("")}

    def run(self, case):
        time.sleep(case.options["seconds"])
        gate = Path(case.options["gate"])
        while gate.is_file():
            gate.with_name(f"{gate.name}-{os.getppid()}").touch()
            time.sleep(0.05)
        return super().run(case)


class Unruly(Bright):
    """Misbehaves as the series' kernel says."""

    version = os.environ.get("UNRULY_VERSION", "1.0")

    def run(self, case):
        match case.volume("ct").acquisition.get("ConvolutionKernel"):
            case "RAISE":
                raise KeyError(case.volume("ct").acquisition["Manufacturer"])
            case "CRASH":
                os._exit(9)
            case "SWELL":
                self.ballast = bytearray(b"x") * 2**30
                threading.Event().wait()
            case "HANG":
                threading.Event().wait()
        return super().run(case)
