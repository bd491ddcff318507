"""From whichever image sets a job has to one map of fat and one of R2*."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
from scipy import ndimage

from dicomnode.sdk import Array, Case, Grid, Refusal, Volume
from pipelines.liver_pdff import units
from pipelines.liver_pdff.echo_fit import Fit, fit_complex, fit_magnitudes, magnitudes_resolve_fat
from pipelines.liver_pdff.echoes import Echoes, comparable, echoes_of
from pipelines.liver_pdff.physics import LIVER_FAT, MHZ_PER_TESLA

_MAGNITUDES = ("water", "fat", "in_phase", "opposed_phase")
_PDFF_ECHOES = {True: 3, False: 6}  # complex, and magnitudes alone


@dataclass(frozen=True)
class Maps:
    """Everything lies on the grid of the job's first input."""

    grid: Grid
    sets: Mapping[str, Array]
    """By the names of the network's channels, with fat in percent and R2* in 1/s."""
    source: Literal["scanner", "fit", "two_point", "none"] = "none"
    method: str = ""
    """A sentence on where the fat fraction comes from."""
    not_pdff: str = ""
    """Why it is only a signal fat fraction, whatever the T1 weighting."""
    folded: bool = False
    """It spans 0 to 50 %."""
    scale: units.FatScale | None = None
    misfit: Array | None = None
    protocol: Mapping[str, float] = field(default_factory=dict)

    def volume(self, name: str) -> Volume:
        """One set."""
        return Volume(self.sets[name], self.grid)

    @property
    def anatomy(self) -> Volume:
        """The set that shows the organs best."""
        order = ("water", "in_phase", "opposed_phase", "fat", "fat_fraction", "r2star")
        return self.volume(next(name for name in order if name in self.sets))


def signal_percent(sets: Mapping[str, Array]) -> Array | None:
    """The share of fat in the water and fat images, if both are there."""
    if not {"water", "fat"} <= sets.keys():
        return None
    return _percent(sets["fat"], sets["water"] + sets["fat"])


def maps_of(case: Case) -> Maps:
    """The scanner's own map if there is one, else a fit of the echoes, else a two-point ratio."""
    grid = case.volume(case.inputs[0]).grid
    given = {name: _on(case, name, grid) for name in case.inputs}
    blank = [name for name, volume in given.items() if volume.array.min() == volume.array.max()]
    for name in blank:
        if name not in ("r2star", "t2star"):
            raise Refusal(f"The {name.partition('/')[0]} images are blank. Send them again.")
        case.warn(f"The {name} map is blank, and was not used.")
        del given[name]
    names = [name for name in _MAGNITUDES if name in given]
    sets = dict(zip(names, comparable([given[name] for name in names]), strict=True))
    protocol = _protocol(case)
    maps, echoes = Maps(grid, sets, protocol=protocol), case.volumes("echoes")
    if "fat_fraction" in given:
        maps = _from_scanner(maps, given["fat_fraction"])
    elif echoes:
        maps = _from_echoes(maps, echoes_of(echoes, case.warn))
    if maps.source == "none":
        maps = _two_point(maps)
    rate = next((name for name in ("r2star", "t2star") if name in given), None)
    if rate and "r2star" not in maps.sets and maps.sets:
        found, note = units.r2star_per_s(given[rate], rate == "t2star", _tissue(maps.sets))
        maps = replace(maps, sets={**maps.sets, "r2star": found}, method=maps.method + note)
    if not maps.sets:
        raise Refusal("An R2* map alone shows no fat. Send the other sets of its acquisition too.")
    return maps


def _on(case: Case, name: str, grid: Grid) -> Volume:
    volume = case.volume(name)
    if volume.grid.coincides_with(grid):
        return replace(volume, array=volume.array.astype(np.float32, copy=False))
    if np.abs(volume.grid.bounds_lps - grid.bounds_lps).max() > 1.5 * max(grid.spacing_mm):
        raise Refusal(
            f"The {name} and {case.inputs[0]} images cover different places, so they are not from "
            "one acquisition. Give the sets of one."
        )
    return volume.on(grid)


def _protocol(case: Case) -> dict[str, float]:
    """Derived maps often leave these out or set them to 0, so any set may supply them."""
    keywords = (
        "FlipAngle", "RepetitionTime", "MagneticFieldStrength", "ImagingFrequency",
        "EchoTrainLength",
    )  # fmt: skip
    stated = {
        keyword: float(value)
        for name in case.inputs[::-1]
        for keyword in keywords
        for value in np.atleast_1d(case.volume(name).acquisition.get(keyword, 0)).tolist()[:1]
        if isinstance(value, int | float) and value > 0
    }
    if not 0.1 <= stated.get("MagneticFieldStrength", 0) <= 12:  # some write it in gauss
        stated.pop("MagneticFieldStrength", None)
        if 4 < stated.get("ImagingFrequency", 0) < 500:
            stated["MagneticFieldStrength"] = round(stated["ImagingFrequency"] / MHZ_PER_TESLA, 1)
    return stated


def _percent(part: Array, whole: Array) -> Array:
    return np.asarray(100 * np.divide(part, whole, out=np.zeros_like(whole), where=whole > 0))


def _signal(sets: Mapping[str, Array]) -> Array | None:
    if {"water", "fat"} <= sets.keys():
        return np.asarray(sets["water"] + sets["fat"])
    return sets.get("in_phase")


def _tissue(sets: Mapping[str, Array]) -> Array:
    """Where there is signal; by a fat fraction alone, where it is not noise."""
    signal = next((s for s in (_signal(sets), *map(sets.get, _MAGNITUDES)) if s is not None), None)
    if signal is not None:
        return np.asarray(signal > 0.2 * np.percentile(signal[:, ::3, ::3], 95))
    spread = ndimage.morphological_gradient(sets["fat_fraction"], (1, 3, 3))
    return np.asarray(spread < 15)


def _from_scanner(maps: Maps, scanned: Volume) -> Maps:
    tissue = None if _signal(maps.sets) is None else _tissue(maps.sets)
    scale = units.fat_scale(scanned, signal_percent(maps.sets), tissue)
    two_echoes = maps.protocol.get("EchoTrainLength") == 2
    return replace(
        maps,
        sets={**maps.sets, "fat_fraction": scanned.array * np.float32(scale.factor)},
        source="scanner",
        method=str(scale),
        not_pdff="the scanner made its map from two echoes" if two_echoes else "",
        folded=scale.folded,
        scale=scale,
    )


def _from_echoes(maps: Maps, echoes: Echoes) -> Maps:
    count, magnitudes = len(echoes.times_ms), np.abs(echoes.signal)
    if count < 3 and signal_percent(maps.sets) is not None:
        return maps
    if count == 1:
        return replace(maps, sets={"in_phase": magnitudes[..., 0], **maps.sets})
    if (field_t := maps.protocol.get("MagneticFieldStrength")) is None:
        raise Refusal("The echoes state no field strength. Export them with that tag.")
    # The frequency is exact, where "3 T" may be 2.89.
    exact_t = maps.protocol.get("ImagingFrequency", 0) / MHZ_PER_TESLA
    field_t = exact_t if abs(exact_t / field_t - 1) < 0.1 else field_t
    fat = LIVER_FAT.signal(echoes.times_ms, field_t)
    alignment, beats = np.cos(np.angle(fat)), magnitudes_resolve_fat(echoes.times_ms, fat)
    apart = np.abs(np.diff(np.exp(1j * np.angle(fat)))).mean() > 0.7
    if not (np.ptp(alignment) > 1.4 if count == 2 else apart if echoes.is_complex else beats):
        raise Refusal(
            "Fat and water can't be told apart at these echo times. Use a fat quantification "
            "protocol."
        )
    pair = {
        "in_phase": magnitudes[..., np.argmax(alignment - 0.05 * echoes.times_ms)],
        "opposed_phase": magnitudes[..., np.argmin(alignment + 0.05 * echoes.times_ms)],
    }
    if count == 2:
        return replace(maps, sets={**pair, **maps.sets})
    fit, with_phase = _fitted(echoes, field_t, maps.grid)
    kind = "complex" if with_phase else "magnitude"
    sets = {**pair, "fat_fraction": fit.percent, "r2star": fit.r2star_per_s}
    if with_phase:
        sets |= {"water": np.abs(fit.water), "fat": np.abs(fit.fat)}
    return replace(
        maps,
        sets=sets,
        source="fit",
        method=f"Fitted to {count} {kind} echoes, with six fat peaks and T2* decay."
        + ("" if beats else " These echo times leave phase errors uncorrected."),
        not_pdff="" if count >= _PDFF_ECHOES[with_phase] else f"{count} {kind} echoes are too few",
        folded=not with_phase,
        misfit=fit.misfit,
    )


def _fitted(echoes: Echoes, field_t: float, grid: Grid) -> tuple[Fit, bool]:
    """The fit, and whether it used the phase."""
    if echoes.is_complex:
        return fit_complex(echoes.signal, echoes.times_ms, field_t, np.array(grid.spacing_mm)), True
    return fit_magnitudes(np.abs(echoes.signal), echoes.times_ms, field_t), False


def _two_point(maps: Maps) -> Maps:
    sets, percent = maps.sets, signal_percent(maps.sets)
    method, folded = (
        "It is fat / (water + fat), which noise raises where there is little fat.",
        False,
    )
    if percent is None:
        if not {"in_phase", "opposed_phase"} <= sets.keys():
            return maps
        percent = np.maximum(
            _percent(sets["in_phase"] - sets["opposed_phase"], 2 * sets["in_phase"]), -50
        )
        method, folded = "It is (in phase - opposed phase) / (2 x in phase).", True
    return replace(
        maps,
        sets={**sets, "fat_fraction": percent},
        source="two_point",
        method=method,
        not_pdff="the scanner sent neither a fat fraction map nor enough echoes",
        folded=folded,
    )
