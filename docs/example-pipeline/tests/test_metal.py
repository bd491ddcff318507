import numpy as np
import pytest

from dicomnode.testing import axial_volume, run_pipeline, write_series


@pytest.fixture
def hu():
    """A block of tissue in air, with a screw of 4 x 5 x 10 voxels."""
    values = np.full((12, 40, 40), -1000)
    values[:, 5:35, 5:35] = 40
    values[4:8, 10:15, 20:30] = 3000
    return values


def analysed(hu, folder):
    write_series(axial_volume(hu, spacing_mm=(2.0, 1.0, 1.0)), folder)
    return run_pipeline("metal", folder).result


def test_a_screw_is_found_and_measured(hu, tmp_path):
    (screw,) = analysed(hu, tmp_path)["findings"]
    assert screw["measurements"] == {"volume_ml": 0.4}
    assert screw["point_lps"] == [24.5, 12.0, 11.0]


def test_a_screw_that_is_cut_off_keeps_its_mask_and_loses_its_volume(hu, tmp_path):
    result = analysed(hu[:6], tmp_path)
    assert [(one["segment"], one["measurements"]) for one in result["findings"]] == [(1, {})]
    assert "cut off" in result["warnings"][0]


def test_values_that_are_not_hu_are_refused(hu, tmp_path):
    result = analysed(hu + 1024, tmp_path)
    assert (result["status"], "no air" in result["reason"]) == ("refused", True)
