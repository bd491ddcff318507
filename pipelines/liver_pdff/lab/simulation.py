"""Whole Dixon scans at a scanner's resolution, with all that is known about them."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from dicomnode.sdk import Array, Grid, Mask, Volume
from pipelines.liver_pdff.lab.body import Body
from pipelines.liver_pdff.lab.scanner import Scanner, image_set, swapped
from pipelines.liver_pdff.lab.tissue import Patient, Tissue, field, tissue_of
from pipelines.liver_pdff.outline import SETS
from pipelines.liver_pdff.physics import Spectrum

# Neither is the spectrum that the fit assumes. Adipose fat, without its glycerol peak, is far off.
OTHER_SPECTRA = {
    "liver, nine peaks": Spectrum(
        (0.6, 0.49, -0.5, -1.95, -2.46, -2.68, -3.1, -3.4, -3.8),
        (0.037, 0.01, 0.039, 0.006, 0.058, 0.062, 0.058, 0.642, 0.088),
    ),
    "adipose, seven peaks": Spectrum(
        (0.61, -1.93, -2.45, -2.67, -3.11, -3.4, -3.8),
        (0.042, 0.016, 0.066, 0.095, 0.071, 0.625, 0.085),
    ),
}


@dataclass(frozen=True)
class Scan:
    """A patient in a scanner."""

    grid: Grid
    body: Body
    tissue: Tissue
    scanner: Scanner
    planted_vessels: Mask

    @property
    def liver(self) -> Mask:
        """The labelled liver."""
        return Mask.from_array(self.body.liver > 0.5, self.grid)

    def sets(self, rng: Generator) -> dict[str, Volume]:
        """The six image sets."""
        return {n: Volume(image_set(rng, n, self.tissue, self.scanner), self.grid) for n in SETS}

    def with_swap(self, where: Array) -> "Scan":
        """The scan with fat and water exchanged in some voxels."""
        return replace(self, tissue=swapped(self.tissue, where))

    def echoes(self, rng: Generator, times_ms: Array, field_t: float, spectrum: Spectrum) -> Array:
        """Complex echoes (slice, row, column, echo), in an uneven field and with eddy currents."""
        spacing_mm, tissue = np.array(self.grid.spacing_mm), self.tissue
        offset_hz = field_t * (rng.uniform(-25, 25) + 20 * field(rng, self.body, spacing_mm, 130))
        phase = 2 * field(rng, self.body, spacing_mm, 150)
        # The first echo is off by a constant, and with a bipolar readout every other one by a ramp.
        ramp = rng.uniform(-0.1, 0.1) + np.linspace(-1, 1, self.grid.shape[2]) * rng.uniform(
            -0.2, 0.2
        )
        first, fat = rng.uniform(-0.15, 0.15), spectrum.signal(times_ms, field_t)
        echoes = []
        for number, time_s in enumerate(times_ms / 1000):
            angle = (
                phase + 2 * np.pi * offset_hz * time_s + ramp * (number % 2) + first * (number == 0)
            )
            turn = np.exp((1j * angle - tissue.r2star_per_s * time_s).astype(np.complex64))
            real, imaginary = (
                rng.standard_normal((2, *self.grid.shape), np.float32) * self.scanner.noise
            )
            clean = (tissue.water + tissue.fat * complex(fat[number])) * turn * self.scanner.coil
            echoes.append(clean + real + 1j * imaginary)
        return np.stack(echoes, axis=-1, dtype=np.complex64)


def simulate(
    rng: Generator,
    source: Body,
    source_grid: Grid,
    pdff_percent: float,
    noise: float,
    r2star_per_s: float | None = None,
) -> Scan:
    """Body size, the spread of fat, the coils and slice thickness all pass training's ranges."""
    vessels = _vessels(rng, source, source_grid)
    source = replace(source, vessels=np.maximum(source.vessels, vessels))
    bounds = source_grid.bounds_lps
    liver_lps = Mask.from_array(source.liver > 0.5, source_grid).bounds_lps(rng.uniform(10, 40))
    bounds[:, 2] = np.clip(liver_lps[:, 2], *bounds[:, 2])
    pixel_mm = rng.uniform(1.5, 2.4)
    grid = Grid.axial(bounds, (rng.uniform(3, 10), pixel_mm, pixel_mm))
    body, spacing_mm = source.on(source_grid, grid), np.array(grid.spacing_mm)
    iron = r2star_per_s or float(np.exp(rng.uniform(np.log(24), np.log(200))))
    patient = Patient(pdff_percent, rng.uniform(0, 0.3), iron, rng.uniform(2, 40))
    coil = np.exp(rng.uniform(0.1, 0.35) * field(rng, body, spacing_mm, 140))
    scanner = Scanner(coil, noise * np.sqrt(coil), opposed_ms=rng.choice((1.15, 2.3)).item())
    planted = Volume(vessels, source_grid).on(grid).above(0.3)
    return Scan(grid, body, tissue_of(rng, body, spacing_mm, patient), scanner, planted)


def _vessels(rng: Generator, body: Body, grid: Grid) -> Array:
    """Eight straight vessels, 5 to 10 mm wide, beside those that the CT shows."""
    liver = Mask.from_array(body.liver > 0.9, grid)
    points, share = np.argwhere(liver.array), np.zeros(grid.shape, np.float32)
    for _ in range(8):
        start, heading = rng.choice(points), rng.standard_normal(3)
        line = start + np.outer(np.arange(-14, 14, 0.5), heading / np.linalg.norm(heading))
        line = line.round().astype(int).clip(0, np.array(liver.array.shape) - 1)
        away = np.ones(liver.array.shape, bool)
        away[tuple(line.T)] = False
        depth_mm = rng.uniform(2.5, 5) - ndimage.distance_transform_edt(away, grid.spacing_mm)
        tube = np.clip(0.5 + depth_mm / grid.spacing_mm[0], 0, 1) * liver.array
        share[liver.box] = np.maximum(share[liver.box], tube)
    return share
