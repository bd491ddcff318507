"""Image sets as DICOM, named and scaled in the way of each vendor."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import dcmread
from pydicom.uid import EnhancedMRImageStorage, generate_uid

from dicomnode.imaging.writer import write_series
from dicomnode.results.study import item_of
from dicomnode.sdk import Array, Grid, Volume
from pipelines.liver_pdff.outline import SETS


@dataclass(frozen=True)
class Form:
    """The entries of a tuple follow `SETS`."""

    manufacturer: str
    image_type: str
    types: tuple[str, ...]
    description: str
    words: tuple[str, ...]
    fat_steps: float = 1.0
    """Stored units to a percent, and likewise to 1/s."""
    rate_steps: float = 1.0
    fat_span: tuple[float, float] = (0, 100)
    scale: str = "none"
    """How the header says so: by `rescale`, by a real-world `mapping`, or not at all."""
    one_series: bool = False
    enhanced: bool = False


_STANDARD = ("WATER", "FAT", "IN_PHASE", "OUT_OF_PHASE", "FAT_FRACTION", "R2_STAR_MAP")
_SUFFIXES = ("W", "F", "in", "opp", "FF", "R2s_Eff")
FORMS = {
    "ge": Form(
        "GE MEDICAL SYSTEMS", r"DERIVED\PRIMARY\DIXON\{}",
        (*_STANDARD[:3], "OUT_PHASE", *_STANDARD[4:]),
        "{}: IDEAL IQ (R2*)", ("WATER", "FAT", "InPhase", "OutPhase", "FatFrac", "R2*"),
        fat_span=(-100, 200),
    ),
    "siemens": Form(
        "SIEMENS", r"DERIVED\PRIMARY\DIXON\{}\ND",
        (*_STANDARD[:3], "OPP_PHASE", "FAT_FRAC", "R2_STAR_MAP"),
        "vibe_q-dixon_tra_bh_{}", _SUFFIXES, fat_steps=10, rate_steps=10,
    ),
    "philips": Form(
        "Philips", r"DERIVED\PRIMARY\{0}\{0}\DERIVED", ("W", "F", "IP", "OP", "FF", "R2_STAR"),
        "mDIXON Quant", _SUFFIXES, fat_steps=13.65, rate_steps=4, fat_span=(-100, 200),
        scale="rescale", one_series=True,
    ),
    "philips_enhanced": Form(
        "Philips", r"DERIVED\PRIMARY\DIXON\{}", _STANDARD, "mDIXON Quant", _SUFFIXES,
        fat_steps=13.65, rate_steps=4, fat_span=(-100, 200), scale="mapping", one_series=True,
        enhanced=True,
    ),
    # United Imaging's own naming is not published; this is a guess at it.
    "united_imaging": Form(
        "UIH", r"DERIVED\PRIMARY\M", _STANDARD, "fact_tra_bh_{}",
        ("W", "F", "IP", "OP", "FF", "R2star"),
        fat_steps=100, fat_span=(-20, 120), scale="mapping",
    ),
}  # fmt: skip
_SIGNAL = 400
PROTOCOL = {"MagneticFieldStrength": 3, "FlipAngle": 3, "RepetitionTime": 10.72}
"""The paper's."""


def new_acquisition(**tags: Any) -> dict[str, Any]:
    """The tags that its sets share."""
    return {
        "Modality": "MR",
        "StudyInstanceUID": generate_uid(),
        "FrameOfReferenceUID": generate_uid(),
        "AcquisitionTime": "101500",
        "SeriesNumber": 5,
        **PROTOCOL,
        **tags,
    }


def write_sets(sets: Mapping[str, Volume], vendor: str, folder: Path, **tags: Any) -> None:
    """A folder for each set, or one enhanced file."""
    form, shared, one_uid = FORMS[vendor], new_acquisition(**tags), generate_uid()
    paths = []
    for name, volume in sets.items():
        number = SETS.index(name)
        own: dict[str, Any] = {
            "Manufacturer": form.manufacturer,
            "ImageType": form.image_type.format(form.types[number]).split("\\"),
            "SeriesDescription": form.description.format(form.words[number]),
            "SeriesInstanceUID": one_uid if form.one_series else generate_uid(),
            "SeriesNumber": shared["SeriesNumber"] + number * (not form.one_series),
        }
        values, scale = _stored(name, volume.array, form)
        all_tags = {**shared, **scale, **own}
        paths += write_series(Volume(values, volume.grid), folder / name, **all_tags)
    if form.enhanced:
        _as_one_file(paths, folder / "enhanced.dcm")


def _stored(name: str, values: Array, form: Form) -> tuple[Array, dict[str, Any]]:
    """What `write_series` is to be given, with the tags that say how to read it."""
    if name not in ("fat_fraction", "r2star"):
        return values * _SIGNAL, {}
    steps, unit = (form.fat_steps, "%") if name == "fat_fraction" else (form.rate_steps, "/s")
    low, high = form.fat_span if name == "fat_fraction" else (0, 2000)
    values, slope = np.clip(values, low, high), round(1 / steps, 8)
    if form.scale == "none":
        return values * steps, {}
    if form.scale == "rescale":
        return values, {"RescaleSlope": slope, "RescaleIntercept": low, "RescaleType": unit}
    code = item_of(CodeValue=unit, CodingSchemeDesignator="UCUM", CodeMeaning=unit)
    mapping = item_of(
        RealWorldValueSlope=slope,
        RealWorldValueIntercept=float(low),
        MeasurementUnitsCodeSequence=[code],
    )
    return (values - low) / slope, {"RealWorldValueMappingSequence": [mapping]}


def _as_one_file(paths: list[Path], target: Path) -> None:
    images = [dcmread(path) for path in paths]
    whole, groups = images[0], []
    for image, path in zip(images, paths, strict=True):
        moved = {
            "PlanePositionSequence": ["ImagePositionPatient"],
            "PlaneOrientationSequence": ["ImageOrientationPatient"],
            "PixelMeasuresSequence": ["PixelSpacing", "SliceThickness"],
            "MRTimingAndRelatedParametersSequence": ["FlipAngle", "RepetitionTime"],
        }
        group = item_of(MRImageFrameTypeSequence=[item_of(FrameType=image.ImageType)])
        for sequence, keywords in moved.items():
            setattr(group, sequence, [item_of(**{k: image.pop(k).value for k in keywords})])
        if "RealWorldValueMappingSequence" in image:
            group.RealWorldValueMappingSequence = image.RealWorldValueMappingSequence
            del image.RealWorldValueMappingSequence
        groups.append(group)
        path.unlink()
    whole.set_pixel_data(np.stack([image.pixel_array for image in images]), "MONOCHROME2", 16)
    whole.SOPClassUID, whole.PerFrameFunctionalGroupsSequence = EnhancedMRImageStorage, groups
    whole.ImageType = ["DERIVED", "PRIMARY", "DIXON", "MIXED"]
    whole.save_as(target, enforce_file_format=True)


def write_echoes(
    signal: Array, grid: Grid, times_ms: Array, parts: str, folder: Path, **tags: Any
) -> None:
    """A series for each of `parts`: M magnitude, P phase in 13 bits, R real, I imaginary."""
    shared = new_acquisition(Manufacturer="SIEMENS", SeriesDescription="gre_multi_echo", **tags)
    images: dict[str, Any] = {"M": np.abs, "P": np.angle, "R": np.real, "I": np.imag}
    for number, part in enumerate(parts):
        own = {"SeriesInstanceUID": generate_uid(), "SeriesNumber": shared["SeriesNumber"] + number}
        for echo, time_ms in enumerate(times_ms.tolist()):
            values = images[part](signal[..., echo]) * (4096 / np.pi if part == "P" else _SIGNAL)
            write_series(
                Volume(values, grid), folder / f"{part}{echo + 1}", **{**shared, **own},
                ImageType=["ORIGINAL", "PRIMARY", part, "ND"], EchoTime=round(time_ms, 3),
                EchoNumbers=echo + 1,
            )  # fmt: skip
