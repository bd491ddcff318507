"""Whole simulated angiograms, with all that is true of them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from numpy.random import Generator

from dicomnode.learning.lab import Split
from dicomnode.sdk import Array, Grid, Mask, Volume
from pipelines.perforators.lab.bodies import SEEDS, Body, real_bodies
from pipelines.perforators.lab.phantom import Phantom, phantom
from pipelines.perforators.lab.scanner import Scanner, Scene
from pipelines.perforators.lab.trees import Bolus, Perforator, grow

_PHANTOMS, _TREES_IN_A_REAL_THIGH = 8, 6
_MARGIN_MM = 5.0
PLAIN = Scanner((0.6, 0.6, 0.6), (0.3, 0.42), 14.0, 0.8)


@dataclass(frozen=True)
class Angiogram:
    """A scan and its truth."""

    ct: Volume
    arteries: Mask
    perforators: list[Perforator]
    at_the_edge: list[Perforator]
    """Those that pierce the fascia at or beyond the scan's edge: neither missed nor false."""
    noise_hu: float
    thighs: int
    phantom: Phantom | None = None


def angiogram(
    rng: Generator,
    body: Body,
    scanner: Scanner,
    bolus: Bolus,
    trunks_only: bool = False,
    bounds_lps: Array | None = None,
) -> Angiogram:
    """Grow arteries in a body and scan it, or the part within bounds."""
    trees = [grow(rng, thigh, bolus, trunks_only) for thigh in body.thighs]
    grid = Grid.axial(
        body.ct.grid.bounds_lps if bounds_lps is None else bounds_lps, scanner.spacing_mm
    )
    ct, arteries = Scene.of(body.ct, trees).scan(rng, scanner, grid)
    low, high = grid.bounds_lps + np.array([[_MARGIN_MM], [-_MARGIN_MM]])
    seen, unseen = list[Perforator](), list[Perforator]()
    for one in (one for tree in trees for one in tree.perforators):
        is_seen = (low < one.fascia_lps).all() and (one.fascia_lps < high).all()
        (seen if is_seen else unseen).append(one)
    return Angiogram(ct, arteries, seen, unseen, scanner.noise_hu, len(body.thighs))


def of_phantom(
    rng: Generator, turn_deg: float, scanner: Scanner | None = None, bolus: Bolus | None = None
) -> Angiogram:
    """Both legs from above the iliac spines to below the patellae."""
    made = phantom(rng, turn_deg, wide=True)
    body = Body("phantom", made.body, made.thighs)
    scanned = angiogram(
        rng, body, scanner or Scanner.random(rng, wide=True), bolus or Bolus.random(rng, wide=True)
    )
    return replace(scanned, phantom=made)


def _of_real(rng: Generator, body: Body, trunks_only: bool) -> Angiogram:
    return angiogram(
        rng, body, Scanner.random(rng, wide=True), Bolus.random(rng, wide=True), trunks_only
    )


def cases(data: Path, split: Split) -> Iterator[tuple[str, Callable[[], Angiogram]]]:
    """Each case's group, and how to make it. All draw on wider ranges than training did."""

    def seeded(*numbers: int) -> Generator:
        return np.random.default_rng([SEEDS[split], *numbers])

    for n in range(_PHANTOMS):
        turned = n % 2
        yield (
            "turned phantoms" if turned else "phantoms",
            partial(of_phantom, seeded(0, n), 45 if turned else 10),
        )
    for number, body in enumerate(real_bodies(data, split), start=1):
        for n in range(_TREES_IN_A_REAL_THIGH + 2 if body.thighs else 0):
            bare = n >= _TREES_IN_A_REAL_THIGH
            yield (
                "trunks alone" if bare else "real thighs",
                partial(_of_real, seeded(number, n), body, bare),
            )
