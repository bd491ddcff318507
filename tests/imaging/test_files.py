"""What people have on disk, and the limits on it."""

import json
import os
import resource
import shutil
import struct
import zipfile
import zlib

import nibabel
import numpy as np
import pytest
import SimpleITK
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import uid

from dicomnode.imaging.files import find
from dicomnode.imaging.nifti import read_nifti, write_nifti
from dicomnode.imaging.series import stacks_of
from dicomnode.imaging.summary import stack_summary
from dicomnode.sdk import Refusal
from tests.support.programs import call, dicomnode, tool
from tests.support.scans import edit, encode, enhanced, lopsided, series, upright, volume_in


def test_a_messy_folder(tmp_path):
    top = tmp_path / "Études [de] Noël"
    for number, path in enumerate(series(tmp_path / "plain")):
        (top / f"d {number % 3}").mkdir(parents=True, exist_ok=True)
        shutil.copy(path, top / f"d {number % 3}" / f"IM{99 - number}")
    (top / "notes.txt").write_text("notes")
    (top / "empty").touch()
    (top / "loop").symlink_to(top)
    os.mkfifo(top / "pipe")
    encode([tmp_path / "plain" / "0003.dcm"], uid.JPEGLSLossless)
    shutil.copy(tmp_path / "plain" / "0003.dcm", top / "z copy")
    assert np.array_equal(volume_in(top).array, lopsided().array)
    assert {name for name, _ in find([top], tmp_path).skipped} == {
        "notes.txt",
        "empty",
        "pipe",
        "z copy",
    }


def test_a_dicomdir_export_by_its_folder_or_its_index(tmp_path):
    for path in series(
        tmp_path / "cd" / "DICOM", StudyDate="20200101", StudyTime="1200", StudyID="1"
    ):
        path.rename(path.with_suffix(""))
    assert call(tool("dcmmkdir"), "+r", "DICOM", cwd=tmp_path / "cd").returncode == 0
    for path in (tmp_path / "cd", tmp_path / "cd" / "DICOMDIR"):
        assert np.array_equal(volume_in(path).array, lopsided().array)


@pytest.mark.parametrize("name", ["export.ZIP", "download"])
def test_a_zip_is_read_and_its_names_never_become_paths(tmp_path, name):
    (tmp_path / "scratch").mkdir()
    with zipfile.ZipFile(tmp_path / name, "w", zipfile.ZIP_DEFLATED) as archive:
        for path in series(tmp_path / "plain"):
            archive.writestr(f"../../{path.name}", path.read_bytes())
    found = find([tmp_path / name], tmp_path / "scratch")
    assert stacks_of(found.images)[0].grid.shape[0] == 12
    assert all(image.path.resolve().is_relative_to(tmp_path / "scratch") for image in found.images)


@pytest.fixture(scope="module")
def sound_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sound")
    paths = series(folder, lopsided(upright(4)))
    return paths, enhanced(paths, folder / "enhanced")


@settings(max_examples=300)
@given(
    st.lists(st.tuples(st.integers(128, 1500), st.integers(0, 255)), min_size=1, max_size=4),
    st.booleans(),
)
def test_no_damage_to_a_header_is_a_crash(sound_files, changes, multiframe):
    paths, whole = sound_files
    data = bytearray((whole if multiframe else paths[1]).read_bytes())
    for at, value in changes:
        data[at] = value
    damaged = whole.with_name("damaged")
    damaged.write_bytes(data)
    found = find([damaged] if multiframe else [paths[0], damaged, *paths[2:]], whole.parent)
    summaries = [stack_summary(stack) for stack in stacks_of(found.images)]
    json.dumps(summaries, allow_nan=False)
    assert found.skipped or all(s["usable"] or s["reason"] for s in summaries)


def nested(depth, defined):
    body = b""
    for _ in range(depth):
        if defined:
            entry = b"\xfe\xff\x00\xe0" + struct.pack("<I", len(body)) + body
            body = b"\x40\x00\x30\xa7SQ\0\0" + struct.pack("<I", len(entry)) + entry
        else:
            opening = b"\x40\x00\x30\xa7SQ\0\0\xff\xff\xff\xff\xfe\xff\x00\xe0\xff\xff\xff\xff"
            body = opening + body + b"\xfe\xff\x0d\xe0\0\0\0\0\xfe\xff\xdd\xe0\0\0\0\0"
    return body


def before_pixels(path, extra):
    path.write_bytes(path.read_bytes().replace(b"\xe0\x7f\x10\x00", extra + b"\xe0\x7f\x10\x00", 1))


def swollen_deflate(path):
    encode([path], uid.DeflatedExplicitVRLittleEndian)
    data, packer = path.read_bytes(), zlib.compressobj(1, wbits=-15)
    block = packer.compress(bytes(2**24)) + packer.flush(zlib.Z_FULL_FLUSH)
    path.write_bytes(data[: 144 + struct.unpack("<I", data[140:144])[0]] + block * 300)


def swollen_zip(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=4) as archive:
        archive.writestr("zeros", bytes(2**28 + 1))


def many_items(path):
    items = b"\xfe\xff\x00\xe0\0\0\0\0" * 600_000
    before_pixels(path, b"\x40\x00\x30\xa7SQ\0\0" + struct.pack("<I", len(items)) + items)


OVERSIZED = {
    "matrix": lambda path: edit([path], Rows=60_000, Columns=60_000),
    "frames": lambda path: edit([path], NumberOfFrames=2_000_000_000),
    "voxels": lambda path: edit([path], Rows=8000, Columns=8000, NumberOfFrames=1000),
    "nesting": lambda path: before_pixels(path, nested(40, defined=False)),
    "deep nesting": lambda path: before_pixels(path, nested(5000, defined=False)),
    "nesting with lengths": lambda path: before_pixels(path, nested(5000, defined=True)),
    "items": many_items,
    "deflate": swollen_deflate,
    "zip": swollen_zip,
}


@pytest.mark.parametrize("kind", OVERSIZED)
def test_past_a_limit_the_refusal_is_quick_and_small(tmp_path, kind):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (2**29, 2**29))
        resource.setrlimit(resource.RLIMIT_CPU, (15, 15))

    path = series(tmp_path)[0]
    OVERSIZED[kind](path)
    done = dicomnode(
        "inspect", path, "--json", preexec_fn=cap, env={**os.environ, "OPENBLAS_NUM_THREADS": "1"}
    )
    found = json.loads(done.stdout)
    (entry,) = found["stacks"] + found["skipped"]
    assert "limit" in entry["reason"]


def test_nesting_within_the_limit_is_read(tmp_path):
    before_pixels(series(tmp_path)[0], nested(30, defined=False))
    assert volume_in(tmp_path).grid.shape[0] == 12


@pytest.mark.parametrize("orientation", ["LPS", "RAS", "PIR"])
def test_nifti_lies_where_simpleitk_puts_it(tmp_path, orientation):
    volume = lopsided()
    write_nifti(tmp_path / "a.nii.gz", volume.array, volume.grid)
    image = SimpleITK.ReadImage(tmp_path / "a.nii.gz")
    assert (image.GetOrigin(), image.GetSpacing()) == ((-10, -20, 30), (1, 1.5, 2))
    SimpleITK.WriteImage(SimpleITK.DICOMOrient(image, orientation), tmp_path / "b.nii")
    np.testing.assert_allclose(
        read_nifti(tmp_path / "b.nii").on(volume.grid).array[:, 2:-2],
        volume.array[:, 2:-2],
        atol=1e-3,
    )


@pytest.mark.parametrize(
    ("array", "affine", "reason"),
    [
        (np.zeros((4, 4, 4), "f4"), None, "no orientation"),
        (np.zeros((4, 4, 4, 2), "f4"), np.eye(4), "one 3D volume"),
        (np.full((4, 4, 4), np.nan, "f4"), np.eye(4), "not numbers"),
    ],
)
def test_ambiguous_nifti_is_refused(tmp_path, array, affine, reason):
    nibabel.save(nibabel.Nifti1Image(array, affine), tmp_path / "a.nii")
    with pytest.raises(Refusal, match=reason):
        read_nifti(tmp_path / "a.nii")


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
def test_nifti_cut_short_is_refused(tmp_path, name):
    write_nifti(tmp_path / name, lopsided().array, upright())
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-900])
    with pytest.raises(Refusal, match="cut short"):
        read_nifti(tmp_path / name)
