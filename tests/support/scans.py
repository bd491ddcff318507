"""Makes the series that tests need."""

import copy

import imagecodecs
import numpy as np
from pydicom import Dataset, dcmread, dcmwrite, uid
from pydicom.encaps import encapsulate

from dicomnode.imaging.files import find
from dicomnode.imaging.series import stacks_of
from dicomnode.imaging.volumes import load_volume
from dicomnode.sdk import Grid, Volume
from dicomnode.testing import write_series, write_xray

ENCODERS = {
    uid.JPEGLSLossless: imagecodecs.jpegls_encode,
    uid.JPEGLosslessSV1: lambda a: imagecodecs.jpeg8_encode(
        a, lossless=True, predictor=1, bitspersample=16
    ),
    uid.JPEGLossless: lambda a: imagecodecs.jpeg8_encode(
        a, lossless=True, predictor=4, bitspersample=16
    ),
    uid.JPEG2000Lossless: lambda a: imagecodecs.jpeg2k_encode(
        a, codecformat="j2k", reversible=True
    ),
    uid.HTJ2KLossless: lambda a: imagecodecs.htj2k_encode(a, reversible=True),
    uid.HTJ2KLosslessRPCL: lambda a: imagecodecs.htj2k_encode(a, reversible=True),
}
LOSSLESS = [
    uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian, uid.ExplicitVRBigEndian,
    uid.DeflatedExplicitVRLittleEndian, uid.RLELossless, *ENCODERS,
]  # fmt: skip


def upright(slices=12, offsets=None):
    """A small grid whose three spacings and sizes all differ."""
    steps = np.array([[0, 0, 2.0], [0, 1.5, 0], [1.0, 0, 0]])
    offsets = np.arange(slices, dtype=float) if offsets is None else np.array(offsets, float)
    return Grid((len(offsets), 20, 26), np.array([-10.0, -20.0, 30.0]), steps, offsets)


def lopsided(grid=None):
    """Tissue with an off-centre bright block; no flip or swap of axes leaves it the same."""
    grid = grid or upright()
    array = np.random.default_rng(0).integers(-60, 60, grid.shape).astype(np.int16)
    array[1 : max(grid.shape[0] // 2, 2), 3:9, 12:22] += 800
    return Volume(array, grid)


def series(folder, volume=None, **tags):
    """Write a series, by default the lopsided CT."""
    return write_series(volume or lopsided(), folder, **tags)


def xray(path, frames=1, **tags):
    """Write an XA image or run of 24 rows and 32 columns."""
    return write_xray(np.arange(frames * 24 * 32).reshape(frames, 24, 32) % 4096, path, **tags)


def edit(paths, change=None, **tags):
    """Rewrite files with tags set, or removed where the value is `...`."""
    for index, path in enumerate(paths):
        image = dcmread(path)
        for keyword, value in tags.items():
            if value is ...:
                image.pop(keyword, None)
            else:
                setattr(image, keyword, value)
        if change:
            change(image, index)
        image.save_as(path)


def encode(paths, syntax, encoder=None):
    """Store uncompressed files in another transfer syntax."""
    for path in paths:
        image = dcmread(path)
        pixels = image.pixel_array
        if syntax == uid.RLELossless:
            image.compress(syntax, generate_instance_uid=False)
        elif syntax.is_encapsulated:
            planes = pixels.view(f"u{pixels.itemsize}").reshape(-1, image.Rows, image.Columns)
            image.PixelData = encapsulate(
                [bytes((encoder or ENCODERS[syntax])(plane)) for plane in planes]
            )
            image["PixelData"].VR = "OB"
        elif syntax == uid.ExplicitVRBigEndian:
            image.PixelData = pixels.byteswap().tobytes()
        image.file_meta.TransferSyntaxUID = syntax
        list(image.iterall())  # values that are still raw bytes would not be converted
        dcmwrite(
            path,
            image,
            implicit_vr=syntax.is_implicit_VR,
            little_endian=syntax.is_little_endian,
            force_encoding=True,
        )


def item(**values):
    dataset = Dataset()
    dataset.update(values)
    return dataset


def enhanced(paths, target):
    """One Enhanced CT file from classic ones, with their frames in the order given."""
    images = [dcmread(path) for path in paths]
    whole = copy.deepcopy(images[0])
    whole.set_pixel_data(np.stack([image.pixel_array for image in images]), "MONOCHROME2", 16)
    whole.SOPClassUID = uid.EnhancedCTImageStorage
    whole.SharedFunctionalGroupsSequence = [
        item(
            PlaneOrientationSequence=[item(ImageOrientationPatient=whole.ImageOrientationPatient)],
            PixelMeasuresSequence=[
                item(PixelSpacing=whole.PixelSpacing, SliceThickness=whole.SliceThickness)
            ],
        )
    ]
    whole.PerFrameFunctionalGroupsSequence = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=image.ImagePositionPatient)],
            PixelValueTransformationSequence=[
                item(
                    RescaleSlope=image.RescaleSlope,
                    RescaleIntercept=image.RescaleIntercept,
                    RescaleType="HU",
                )
            ],
        )
        for image in images
    ]
    for keyword in (
        "ImagePositionPatient",
        "ImageOrientationPatient",
        "PixelSpacing",
        "SliceThickness",
        "RescaleSlope",
        "RescaleIntercept",
    ):
        del whole[keyword]
    target.parent.mkdir(parents=True, exist_ok=True)
    whole.save_as(target, enforce_file_format=True)
    return target


def ids_of(path, *keywords):
    """Tags that put a new series into the study, or the series, of an existing file."""
    image = dcmread(path, stop_before_pixels=True)
    return {
        k: image.get(k)
        for k in ("StudyInstanceUID", "FrameOfReferenceUID", "PatientID", "PatientName", *keywords)
    }


def stacks(*paths):
    return stacks_of(find(paths, paths[0].parent).images)


def volume_in(*paths):
    (stack,) = stacks(*paths)
    return load_volume(stack)


def seg_points(path):
    """For each segment, the patient coordinates of its voxels, by the SEG's own geometry alone."""
    seg = dcmread(path)
    shared = seg.SharedFunctionalGroupsSequence[0]
    along, down = np.reshape(shared.PlaneOrientationSequence[0].ImageOrientationPatient, (2, 3))
    steps = (
        np.array([down, along]) * np.array(shared.PixelMeasuresSequence[0].PixelSpacing)[:, None]
    )
    bits = np.unpackbits(np.frombuffer(seg.PixelData, np.uint8), bitorder="little")
    planes = bits[: seg.NumberOfFrames * seg.Rows * seg.Columns].reshape(-1, seg.Rows, seg.Columns)
    points = {}
    for plane, group in zip(planes, seg.PerFrameFunctionalGroupsSequence, strict=True):
        number = group.SegmentIdentificationSequence[0].ReferencedSegmentNumber
        points.setdefault(number, []).append(
            np.argwhere(plane) @ steps
            + np.array(group.PlanePositionSequence[0].ImagePositionPatient)
        )
    return {number: np.concatenate(parts) for number, parts in points.items()}


def spotted(grid=None):
    """Three bright blocks. On `upright()` they hold 0.72, 0.18 and 0.036 mL."""
    grid = grid or upright()
    array = np.random.default_rng(0).integers(-60, 60, grid.shape).astype(np.int16)
    array[1:5, 3:9, 12:22] = 800
    array[6:9, 12:16, 2:7] = 700
    array[10, 4:7, 15:19] = 600
    return Volume(array, grid)
