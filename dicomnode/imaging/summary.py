"""Stacks as plain data, for `inspect`."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from dicomnode.errors import Refusal
from dicomnode.imaging.pixels import read_pixels
from dicomnode.imaging.projections import geometry_of
from dicomnode.imaging.stacks import Stack
from dicomnode.imaging.volumes import read_checked
from dicomnode.sdk.grid import Grid


def stack_summary(stack: Stack) -> dict[str, Any]:
    """The pixels are decoded, so `usable` also means that they can be."""
    first = stack.frames[0]
    in_plane = first.tags.numbers("PixelSpacing", 2)
    summary = {
        **_blank(stack.title),
        "series_uid": stack.series_uid,
        "modality": first.tags.text("Modality") or None,
        "size": [first.tags.whole("Columns"), first.tags.whole("Rows"), len(stack.frames)],
        "spacing": [*in_plane[::-1], None] if in_plane else None,
        "reason": stack.problem,
        "notes": list(stack.notes),
    }
    if stack.is_projection:
        summary["projection"] = asdict(geometry_of(first))
    is_grey = first.tags.whole("SamplesPerPixel", 1) == 1
    if stack.grid is not None or (stack.is_projection and is_grey and not first.instance.damage):
        try:
            ranges = (read_checked(stack) if stack.grid else read_pixels(stack.frames)).ranges
        except Refusal as refusal:
            return {**summary, "reason": str(refusal)}
        known = ranges[np.isfinite(ranges)]
        summary["range"] = [float(known.min()), float(known.max())] if known.size else None
    return {**summary, **_sound(stack.grid)} if stack.grid else summary


def nifti_summary(path: Path, name: str) -> dict[str, Any]:
    """A NIfTI file has neither a series nor a modality."""
    from dicomnode.imaging.nifti import read_nifti  # nibabel takes 0.2 s to import

    try:
        volume = read_nifti(path, name)
    except Refusal as refusal:
        return {**_blank(name), "reason": str(refusal)}
    return {
        **_blank(name),
        **_sound(volume.grid),
        "range": [float(volume.array.min()), float(volume.array.max())],
    }


def _blank(title: str) -> dict[str, Any]:
    unknown = dict.fromkeys(("series_uid", "modality", "size", "spacing", "range", "reason"))
    return {"title": title, **unknown, "usable": False, "notes": []}


def _sound(grid: Grid) -> dict[str, Any]:
    return {
        "usable": True,
        "size": list(grid.shape[::-1]),
        "spacing": [round(mm, 6) for mm in grid.spacing_mm[::-1]],
        "origin_lps": grid.origin_lps.round(4).tolist(),
    }
