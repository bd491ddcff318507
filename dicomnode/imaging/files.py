"""What people have (folders, exports, zips, stray files) to instances and NIfTI files."""

import contextlib
import filecmp
import hashlib
import os
import shutil
import tempfile
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath

import numpy as np

from dicomnode.errors import Refusal, UsageError
from dicomnode.imaging import limits
from dicomnode.imaging.codecs import SYNTAXES
from dicomnode.imaging.instances import NOT_DICOM, Instance, read_instance
from dicomnode.imaging.pixels import read_pixels

NOT_PLAIN = "is not a plain file"
Named = tuple[Path, str]
"""A file, and what to call it in a message."""
Rename = Callable[[str], str]


@dataclass
class Found:
    """What some paths hold."""

    images: list[Instance] = field(default_factory=list)
    nifti: list[Named] = field(default_factory=list)
    skipped: list[tuple[str, str]] = field(default_factory=list)
    """Names, each with the end of a sentence that says why."""
    unreadable: list[str] = field(default_factory=list)
    """Damaged DICOM files that could belong to any series."""


def nifti_ending(name: str) -> str:
    """The ending that a copy must keep for nibabel to read it; empty for any other file."""
    return next((ending for ending in (".nii", ".nii.gz") if name.lower().endswith(ending)), "")


def is_nifti(name: str) -> bool:
    """By the name's ending."""
    return bool(nifti_ending(name)) and not Path(name).name.startswith("._")


def find(
    paths: Sequence[Path],
    scratch: Path,
    watch: Callable[[list[Named]], Iterable[Named]] = iter,
    rename: Rename = str,
) -> Found:
    """Read every header under the paths. Zips are unpacked into `scratch`."""
    found = Found()
    files = [(f, rename(name)) for path in paths for f, name in files_under(path, scratch, found)]
    found.skipped = [(rename(name), reason) for name, reason in found.skipped]
    return read_files(watch(files), found, keep=paths)


def read_files(files: Iterable[Named], found: Found, keep: Sequence[Path]) -> Found:
    """Add files to what was found. `keep` are the NIfTI files that count even beside DICOM."""
    damaged = []
    for path, name in files:
        if is_nifti(name):
            found.nifti.append((path, name))
            continue
        try:
            instance = read_instance(path, name, found.images[-1] if found.images else None)
        except Refusal as refusal:
            found.skipped.append((name, str(refusal)))
            if str(refusal) != NOT_DICOM:
                damaged.append((name, str(refusal)))
            continue
        if reason := why_skipped(instance):
            found.skipped.append((name, reason))
            damaged += [(name, reason)] if reason == instance.damage else []
        else:
            found.images.append(instance)
    found.images, copies = without_copies(found.images)
    found.skipped += [(copy.name, "is a copy of another file") for copy in copies]
    folders: dict[PurePath, list[Instance]] = defaultdict(list)
    for image in found.images if damaged else ():
        folders[PurePath(image.name).parent].append(image)
    for name, reason in damaged:
        # Too damaged to name its series. Among the files of just one, it is taken to be a slice.
        beside = folders[PurePath(name).parent]
        if len({image.series_uid for image in beside}) == 1:
            found.images.append(replace(beside[0], name=name, damage=reason))
        else:
            found.unreadable.append(f"{name} {reason}")
    if found.images:  # a NIfTI that lies beside DICOM is a conversion or a mask, not another scan
        strays = [file for file in found.nifti if file[0] not in keep]
        found.nifti = [file for file in found.nifti if file not in strays]
        found.skipped += [
            (name, "is NIfTI among DICOM files; name it to use it") for _, name in strays
        ]
    return found


def why_skipped(instance: Instance) -> str | None:
    """Why no pipeline may see an instance, as the end of a sentence about it."""
    if instance.is_own_output:
        return "is a result of dicomnode"
    if instance.tags.has("DirectoryRecordSequence"):
        return "is a DICOMDIR index"
    if not instance.is_image:
        return f"is not an image ({instance.tags.get('Modality') or 'no modality'})"
    if not (instance.sop_class_uid and instance.uid and instance.series_uid and instance.study_uid):
        return instance.damage or "lacks its class, instance, series or study UID"
    return None


def without_copies(images: Sequence[Instance]) -> tuple[list[Instance], list[Instance]]:
    """The images to use, and their copies. A damaged file gives way to a whole one with its UID.

    The same pixels under another patient are a conflict.
    """
    first: dict[str, Instance] = {}
    kept: list[Instance] = []
    copies: list[Instance] = []
    for image in sorted(images, key=lambda image: image.damage is not None):
        twin = first.setdefault(image.uid, image)
        agrees = twin.identity == image.identity
        is_copy = twin is not image and (image.damage or (agrees and _same_image(twin, image)))
        (copies if is_copy else kept).append(image)
    return kept, copies


def _same_image(first: Instance, second: Instance) -> bool:
    is_same_file = filecmp.cmp(first.path, second.path, shallow=False)
    return is_same_file or content_of(first) == content_of(second)


def content_of(image: Instance) -> str:
    """A hash of an image's values and geometry, which is the same in any transfer syntax."""
    keywords = (
        "SeriesInstanceUID", "FrameOfReferenceUID", "ImagePositionPatient",
        "ImageOrientationPatient", "PixelSpacing",
    )  # fmt: skip
    content = hashlib.sha256(repr([list(map(f.get, keywords)) for f in image.frames]).encode())
    if image.syntax in SYNTAXES and not image.damage:
        with contextlib.suppress(Refusal):
            content.update(read_pixels(image.frames).array.astype(np.float32).data)
            return content.hexdigest()
    with image.path.open("rb") as file:  # what can't be decoded equals only its own bytes
        start = file.read(132)
        if start[128:] == b"DICM":  # the preamble is no part of it, and holds the spool's receipt
            start = bytes(128) + b"DICM"
        return hashlib.file_digest(file, lambda: hashlib.sha256(start)).hexdigest()


def files_under(path: Path, scratch: Path, found: Found) -> Iterator[Named]:
    """With a zip's members in its place. What can't be opened goes to `found.skipped`."""
    if not path.exists():
        raise UsageError(f"{path} does not exist.")
    if path.name.upper() == "DICOMDIR":
        path = path.parent
    for file in _walk(path, set(), found) if path.is_dir() else [path]:
        name = printable(str(file.relative_to(path)) if file != path else file.name)
        if not file.is_file():
            found.skipped.append((name, NOT_PLAIN))
        elif name.lower().endswith(".zip") or (file == path and _starts_as_zip(file)):
            try:
                yield from _unzip(file, name, scratch)
            except Refusal as refusal:
                found.skipped.append((name, str(refusal)))
        else:
            yield file, name


def _starts_as_zip(path: Path) -> bool:
    if not os.access(path, os.R_OK):
        return False
    with path.open("rb") as file:
        return file.read(4) == b"PK\3\4"


def printable(name: str) -> str:
    """A file name with any bytes that are not UTF-8 replaced."""
    return os.fsencode(name).decode(errors="replace")


def _walk(folder: Path, visited: set[Path], found: Found) -> Iterator[Path]:
    """Follows links, and enters each folder once."""
    if folder.resolve() in visited:
        return
    visited.add(folder.resolve())
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        found.skipped.append((printable(str(folder)), f"can't be opened: {error.strerror}"))
        return
    for entry in entries:
        yield from _walk(Path(entry), visited, found) if entry.is_dir() else [Path(entry)]


def _unzip(path: Path, name: str, scratch: Path) -> list[Named]:
    try:
        with zipfile.ZipFile(path) as archive:
            members = [member for member in archive.infolist() if not member.is_dir()]
            size = sum(member.file_size for member in members)
            if size > limits.ZIP_BYTES or len(members) > limits.ZIP_FILES:
                raise Refusal(
                    f"unpacks past the limit of {limits.ZIP_BYTES >> 30} GB "
                    f"or {limits.ZIP_FILES} files"
                )
            if size > 2**28 and size > limits.ZIP_RATIO * path.stat().st_size:
                raise Refusal(f"unpacks past the limit of {limits.ZIP_RATIO} times its own size")
            if size > shutil.disk_usage(scratch).free:
                raise Refusal(f"does not fit in {scratch.parent}; set TMPDIR to a larger disk")
            folder, files = Path(tempfile.mkdtemp(dir=scratch)), []
            for number, member in enumerate(members):
                # Members are numbered, so that no name in the archive ever becomes a path.
                ending = nifti_ending(member.filename)
                with (
                    archive.open(member) as source,
                    (folder / f"{number}{ending}").open("wb") as target,
                ):
                    shutil.copyfileobj(source, target)
                files.append((Path(target.name), f"{name}/{member.filename}"))
            return files
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError):
        raise Refusal("is a zip that is damaged, cut short or locked with a password") from None
