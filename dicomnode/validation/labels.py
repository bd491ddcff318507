"""A case's label files, in any of their three forms, to one mask for each structure."""

from collections.abc import Iterator
from pathlib import PurePath

import numpy as np

from dicomnode.errors import Refusal
from dicomnode.imaging.files import Named
from dicomnode.imaging.nifti import read_nifti
from dicomnode.learning.metrics import dice
from dicomnode.sdk import Grid, Mask, Volume, union
from dicomnode.validation.contents import Contents, stem_of
from dicomnode.validation.placing import in_order_of, mask_on
from dicomnode.validation.seg import check_drawn_on, read_seg
from dicomnode.validation.vocabulary import Vocabulary

Masks = dict[str, Mask]


def read_labels(contents: Contents, grid: Grid, vocabulary: Vocabulary) -> Masks:
    """Each structure that was labelled. Files that outline the same one must agree."""
    sources = list(_sources(contents, grid, vocabulary))
    if not sources:
        raise Refusal(
            "It has no label. Add label.nii.gz, a DICOM SEG, or labels/STRUCTURE.nii.gz for any "
            f"of: {vocabulary.names}."
        )
    masks: Masks = {}
    for _, own in sources:
        masks = own | masks
    # A label map or a SEG has no way to show that there is no lesion, but by leaving it out.
    if contents.maps or contents.segs:
        masks = {s.name: Mask.empty(grid) for s in vocabulary.structures if s.is_counted} | masks
    merged = _with_parts(masks, masks, vocabulary)
    for name, own in sources:
        for structure, mask in _with_parts(own, masks, vocabulary).items():
            if (mask - merged[structure]) or (merged[structure] - mask):
                first = next(other for other, some in sources if structure in some)
                raise Refusal(f"{first} and {name} disagree about {structure}. Keep only one.")
    return merged


def _sources(contents: Contents, grid: Grid, vocabulary: Vocabulary) -> Iterator[tuple[str, Masks]]:
    for file in contents.maps:
        yield file[1], _of_map(file, grid, vocabulary)
    for seg in contents.segs:
        if contents.instances:
            check_drawn_on(seg, contents.instances)
        yield seg.name, read_seg(seg, grid, vocabulary)
    if contents.masks:
        yield f"{PurePath(contents.masks[0][1]).parent}/", _of_files(contents, grid, vocabulary)


def _with_parts(masks: Masks, parts: Masks, vocabulary: Vocabulary) -> Masks:
    """An organ includes what lies in it."""
    return {
        one.name: union(
            [parts[p.name] for p in vocabulary.structures if one.holds(p) and p.name in parts],
            masks[one.name].grid,
        )
        | masks[one.name]
        for one in vocabulary.structures
        if one.name in masks
    }


def _of_map(file: Named, grid: Grid, vocabulary: Vocabulary) -> Masks:
    label, values = _whole_numbers(file, grid)
    if unknown := [value for value in values if value not in vocabulary.values]:
        known = ", ".join(f"{value} {one.name}" for value, one in vocabulary.values.items())
        raise Refusal(
            f"{file[1]} has the unknown label value {', '.join(map(str, unknown[:5]))}. "
            + (f"Use 0 for the background, {known}." if known else "Use labels/KIND.nii.gz.")
        )
    if not (values or all(one.is_counted for one in vocabulary.values.values())):
        raise Refusal(f"{file[1]} is empty. Save the label again.")
    return {
        vocabulary.values[value].name: mask_on(label.array == value, label.grid, grid)
        for value in values
    }


def _of_files(contents: Contents, grid: Grid, vocabulary: Vocabulary) -> Masks:
    masks: Masks = {}
    for file in contents.masks:
        if not (structure := vocabulary.by_name(stem_of(file[1]))):
            raise Refusal(f"{file[1]} names no structure. Use one of: {vocabulary.names}.")
        label, values = _whole_numbers(file, grid)
        if len(values) > 1 or min(values, default=1) < 0:
            listed = ", ".join(map(str, values[:5]))
            raise Refusal(f"{file[1]} has the label values {listed}. Save it with only 0 and 1.")
        mask = mask_on(label.array != 0, label.grid, grid)
        earlier = masks.get(structure.name, Mask.empty(grid))
        if earlier and dice(earlier, mask) > 0.5:
            raise Refusal(f"{file[1]} is a second outline of {structure.name}. Keep only one.")
        masks[structure.name] = earlier | mask
    return masks


def _whole_numbers(file: Named, grid: Grid) -> tuple[Volume, list[int]]:
    """A label in its image's order, and its values other than 0."""
    label = in_order_of(read_nifti(*file), grid, file[1])
    if label.array.dtype.kind == "f":
        rounded = np.rint(label.array)
        if np.abs(label.array - rounded).max() > 0.01:  # a scale factor leaves less than this
            raise Refusal(
                f"{file[1]} holds values that are not whole numbers. If it was resampled, do that "
                "by nearest neighbour."
            )
        label = Volume(rounded, label.grid)
    return label, [int(value) for value in np.unique(label.array[label.array != 0])]
