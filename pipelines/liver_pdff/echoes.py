"""A scanner's magnitude, phase, real and imaginary images as one signal for each echo time."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from dicomnode.sdk import Array, Refusal, Volume
from pipelines.liver_pdff.physics import turned

_PARTS = {
    "P": "phase", "PHASE": "phase", "PHASE MAP": "phase", "R": "real", "REAL": "real",
    "I": "imaginary", "IMAGINARY": "imaginary",
}  # fmt: skip
# A full turn in radians, degrees, milliradians, and the 12 and 13 bits that scanners use.
_TURNS = (2 * np.pi, 360, 2000 * np.pi, 4096, 8192)
_MOST_ECHOES = 16


@dataclass(frozen=True)
class Echoes:
    """`signal` is (slice, row, column, echo), and complex if every echo has its phase."""

    signal: Array
    times_ms: Array

    @property
    def is_complex(self) -> bool:
        """Whether the phase can be used: it is there, and the echoes are evenly spaced."""
        gaps = np.diff(self.times_ms)
        return np.iscomplexobj(self.signal) and len(gaps) > 1 and np.ptp(gaps) < 0.05 * gaps.mean()


def comparable(volumes: Sequence[Volume]) -> list[Array]:
    """Images on one scale. Philips gives each its own, unless its private factor is applied."""
    factors = [volume.acquisition.get("PhilipsFactor", 0) for volume in volumes]
    arrays = [volume.array.astype(np.float32, copy=False) for volume in volumes]
    if not all(factors):
        return arrays
    return [
        a * np.float32(factor / max(factors)) for a, factor in zip(arrays, factors, strict=True)
    ]


def echoes_of(volumes: Sequence[Volume], warn: Callable[[str], None]) -> Echoes:
    """The earliest echoes among some images."""
    parts: dict[float, dict[str, Volume]] = defaultdict(dict)
    for volume in volumes:
        if not isinstance(time_ms := volume.acquisition.get("EchoTime"), float) or time_ms <= 0:
            raise Refusal("An echo has no EchoTime. Export the series again, with that tag.")
        if parts[round(time_ms, 2)].setdefault(_part(volume), volume) is not volume:
            raise Refusal(
                f"Two kinds of {_part(volume)} image have the echo time {time_ms:g} ms. Send one "
                "kind, or say under the route's `inputs` which series holds the echoes."
            )
    echoes = [parts[time] for time in sorted(parts)[:_MOST_ECHOES]]

    def every(*names: str) -> bool:
        return all(name in echo for echo in echoes for name in names)

    def stacked(*names: str) -> list[Array]:
        arrays = comparable([echo[name] for name in names for echo in echoes])
        return np.split(np.stack(arrays, axis=-1), len(names), axis=-1)

    if every("real", "imaginary"):
        real, imaginary = stacked("real", "imaginary")
        signal = real + 1j * imaginary
    elif every("magnitude"):
        (signal,) = stacked("magnitude")
        if every("phase"):
            phase = np.stack([echo["phase"].array for echo in echoes], axis=-1)
            signal = _with_phase(signal, phase, warn)
    else:
        raise Refusal(
            "An echo has neither a magnitude nor a real and an imaginary image. Send them."
        )
    times = [float(next(iter(echo.values())).acquisition["EchoTime"]) for echo in echoes]
    return Echoes(signal, np.array(times))


def _part(volume: Volume) -> str:
    kind = volume.acquisition.get("ImageType", ())
    said = [volume.acquisition.get("ComplexImageComponent"), *np.atleast_1d(kind).tolist()]
    return next(
        (_PARTS[str(word).upper()] for word in said if str(word).upper() in _PARTS), "magnitude"
    )


def _with_phase(magnitude: Array, phase: Array, warn: Callable[[str], None]) -> Array:
    """Noise takes phase round the whole circle, so its range is its unit."""
    span = float(np.ptp(phase))
    turn = next((turn for turn in _TURNS if abs(span / turn - 1) < 0.02), None)
    if turn is None:
        warn("The unit of the phase images is unknown, so only the magnitudes were used.")
        return magnitude
    return np.asarray(magnitude * turned(phase * np.float32(2 * np.pi / turn)))
