"""A lopsided phantom, however it is scanned and stored, comes back at the same place and size."""

import random
import tempfile
from pathlib import Path

import numpy as np
import pytest
import SimpleITK
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import dcmread
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from dicomnode.sdk import Grid, Volume
from dicomnode.testing import run_pipeline
from tests.support.scans import LOSSLESS, edit, encode, enhanced, seg_points, series

CENTRE = np.array([40.0, -25.0, 110.0])
BALLS = [(CENTRE + np.array([-5, 3, 2]), 17.0), (CENTRE + np.array([19, -9, -7]), 7.0)]
VOLUMES = [4 / 3 * np.pi * radius**3 / 1000 for _, radius in BALLS]
CENTROID = np.average([centre for centre, _ in BALLS], axis=0, weights=VOLUMES)


@st.composite
def grids(draw):
    turn = Rotation.from_euler(
        "xyz", [draw(st.integers(-180, 180)) for _ in range(3)], degrees=True
    )
    normal, down, along = turn.as_matrix().T[::-1]
    between_rows, between_columns, gap = (
        draw(st.floats(*ends)) for ends in ((0.7, 1.2), (0.7, 1.2), (1, 1.8))
    )
    shear = np.tan(np.radians(draw(st.sampled_from([0, 0, -25, 12]))))
    steps = np.array(
        [
            gap * (normal * draw(st.sampled_from([1, -1])) + shear * down),
            down * between_rows,
            along * between_columns,
        ]
    )
    offsets = np.arange(0, 64 / gap)
    if draw(st.booleans()):
        offsets = np.r_[np.arange(0, 30 // gap), np.arange(30 // gap, 64 / gap, 0.6)]
    shape = (len(offsets), int(90 / between_rows), int(66 / between_columns))
    return Grid(shape, CENTRE - np.array([offsets[-1], *shape[1:]]) / 2 @ steps, steps, offsets)


@settings(max_examples=25)
@given(
    grid=grids(),
    syntax=st.sampled_from(LOSSLESS),
    rescale=st.sampled_from([(1, 0), (1, -1024), (0.25, -500.5), (3, 7)]),
    multiframe=st.booleans(),
    seed=st.integers(0, 99),
)
def test_any_geometry_order_rescale_and_syntax(grid, syntax, rescale, multiframe, seed):
    points = grid.to_lps(np.moveaxis(np.indices(grid.shape), 0, -1))
    inside = np.any(
        [np.linalg.norm(points - centre, axis=-1) < radius for centre, radius in BALLS], axis=0
    )
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        paths = series(
            folder / "in",
            Volume(np.where(inside, 700, -800), grid),
            RescaleSlope=rescale[0],
            RescaleIntercept=rescale[1],
        )
        random.Random(seed).shuffle(paths)
        edit(paths, InstanceNumber=seed)
        paths = [enhanced(paths, folder / "enhanced")] if multiframe else paths
        encode(paths, syntax)
        (finding,) = run_pipeline("bright", *paths, out=folder / "out").result["findings"]
        back = seg_points(folder / "out" / "seg.dcm")[1]
        references = (
            dcmread(folder / "out" / "seg.dcm")
            .ReferencedSeriesSequence[0]
            .ReferencedInstanceSequence
        )
        labels = SimpleITK.ReadImage(folder / "out" / "labels.nii.gz")
    assert len(back) == inside.sum()
    assert KDTree(points[inside]).query(back)[0].max() < 0.01
    assert len(references) == len(paths)
    assert finding["measurements"]["volume_ml"] == pytest.approx(sum(VOLUMES), rel=0.01)
    assert finding["measurements"]["mean_hu"] == pytest.approx(700, abs=1.5)
    assert finding["point_lps"] == pytest.approx(CENTROID, abs=0.3)
    shapes = SimpleITK.LabelShapeStatisticsImageFilter()
    shapes.Execute(labels)
    assert shapes.GetCentroid(1) == pytest.approx(CENTROID, abs=0.6)
    assert shapes.GetPhysicalSize(1) / 1000 == pytest.approx(sum(VOLUMES), rel=0.02)
