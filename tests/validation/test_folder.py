import json
import shutil

import nibabel
import numpy as np
import pytest

from dicomnode.errors import Refusal
from dicomnode.sdk import Grid, Volume
from dicomnode.testing import run_pipeline
from dicomnode.validation.folder import for_training
from tests.support.programs import dicomnode
from tests.support.scans import series, upright
from tests.validation.cases import LARGE, case, save, scan, truth
from tests.validation.reading import read_site

CT, GRID = scan(), upright()


def arrays(site, needs=()):
    (one,) = read_site(site, "organs", needs)
    return {name: mask.full() for name, mask in one.masks().items()}


def assert_true(masks, ct=CT):
    assert np.array_equal(masks["liver"], ct.array > 150)
    assert np.array_equal(masks["lesion"], ct.array > 300)


def moved(by_mm=0.0, scale=1.0):
    return Grid.regular(GRID.shape, GRID.origin_lps + by_mm, GRID.steps_lps * scale)


def test_a_label_in_another_order_of_axes_is_on_the_same_grid(tmp_path):
    case(tmp_path / "a", patient="P")
    label = nibabel.load(path := tmp_path / "a" / "label.nii.gz")
    nibabel.save(label.as_reoriented([[2, -1], [0, 1], [1, -1]]), path)
    assert_true(arrays(tmp_path))


def test_a_zip_and_its_conversion_are_the_same_image(tmp_path):
    site = tmp_path / "site"
    case(tmp_path / "packed", patient="P")
    shutil.make_archive(site / "a" / "export", "zip", tmp_path / "packed")
    case(site / "b")
    image = nibabel.load(path := site / "b" / "image.nii.gz")
    nibabel.save(image.as_reoriented([[1, -1], [0, 1], [2, -1]]), path)
    case(site / "c", scan(1))
    a, b, c = read_site(site, "organs", ["liver", "lesion"])
    assert a.fingerprint == b.fingerprint != c.fingerprint
    assert np.array_equal(a.image().array, CT.array)
    assert a.masks()["lesion"].volume_ml == pytest.approx(b.masks()["lesion"].volume_ml)


def test_a_mask_for_each_structure(tmp_path):
    case(tmp_path / "a", label=None)
    save(tmp_path / "a/labels/Liver.nii", (truth(CT) == 1).astype(np.uint8) * 255, GRID)
    assert arrays(tmp_path).keys() == {"liver"}
    for number, part in enumerate(CT.above(300).components()):
        save(tmp_path / f"a/labels/lesion_{number}.nii.gz", part.full().astype(np.uint8), GRID)
    assert_true(arrays(tmp_path))
    save(tmp_path / "a/labels/liver_2.nii", truth(CT).clip(0, 1), GRID)
    with pytest.raises(Refusal, match="second outline of liver"):
        arrays(tmp_path)


def test_a_map_without_lesions_says_that_there_are_none(tmp_path):
    case(tmp_path / "a", label=lambda ct: truth(ct).clip(0, 1))
    assert not arrays(tmp_path, ["lesion"])["lesion"].any()


def test_the_labels_that_run_wrote_for_an_uneven_scan_are_a_label(tmp_path):
    ct = scan(grid=upright(offsets=[0, 1, 2, 3, 4, 5, 6, 8, 10, 12, 14, 16]))
    case(folder := tmp_path / "site" / "a", ct, None, "P")
    run_pipeline("organs", folder, out=tmp_path / "out")
    assert nibabel.load(tmp_path / "out" / "labels.nii.gz").shape[2] == 17
    shutil.copy(tmp_path / "out" / "labels.nii.gz", folder)
    assert_true(arrays(folder.parent), ct)


def test_a_kind_keeps_its_value_when_an_earlier_one_is_not_found(tmp_path):
    case(tmp_path / "a", label=None)
    found = run_pipeline("organs", tmp_path / "a", out=tmp_path / "o", options={"liver": False})
    assert found.result["labels"] == {"lesion": 2}
    assert np.unique(nibabel.load(tmp_path / "o" / "labels.nii.gz").dataobj).tolist() == [0, 2]


def only_large():
    array = np.zeros(GRID.shape, np.uint8)
    array[LARGE] = 1
    return array


@pytest.mark.parametrize(
    ("name", "array", "grid", "why"),
    [
        ("label.nii.gz", truth(CT)[1:], upright(11), "another grid.* 26 x 20 x 11 voxels"),
        ("label.nii.gz", truth(CT), moved(by_mm=0.5), "another grid"),
        ("label.nii.gz", truth(CT), moved(by_mm=6), "another grid"),
        ("label.nii.gz", truth(CT), moved(scale=1.05), "another grid"),
        ("label.nii.gz", truth(CT) * 2, GRID, "unknown label value 4.* 1 liver, 2 lesion"),
        ("label.nii.gz", truth(CT) / 2, GRID, "not whole numbers"),
        ("label.nii.gz", truth(CT) * 0, GRID, "is empty"),
        ("label.nii.gz", truth(CT) // 2 * 2, GRID, "no label for liver"),
        ("labels/lesion.nii.gz", only_large(), GRID, "disagree about l"),
        ("labels/lesion.nii.gz", truth(CT), GRID, "values 1, 2"),
        ("labels/spleen.nii.gz", only_large(), GRID, "names no structure.* liver, lesion"),
        ("lesion.nii.gz", only_large(), GRID, "Move it into labels/"),
        ("ct.nii.gz", CT.array, GRID, "2 jobs"),
        ("image.nii.gz", CT.array, moved(scale=4), "6 mm"),
    ],
)
def test_an_unsound_case_is_refused_by_name(tmp_path, name, array, grid, why):
    for one in ("sound", "unsound"):
        case(tmp_path / one)
    save(tmp_path / "unsound" / name, array, grid)
    with pytest.raises(Refusal, match=f"1 of the 2 cases.*\nCase 'unsound': .*{why}"):
        read_site(tmp_path, "organs", ["liver"])


def test_every_unsound_case_is_named_before_any_is_run(tmp_path):
    site = tmp_path / "site"
    case(site / "sound")
    case(site / "unlabelled", label=None)
    case(site / "valued", label=lambda ct: truth(ct) + 1)
    case(site / "shifted", Volume(CT.array, moved(3)), None)
    save(site / "shifted" / "label.nii.gz", truth(CT), GRID)
    save(site / "unseen" / "label.nii.gz", truth(CT), GRID)
    case(site / "twice", patient="P")
    series(site / "twice" / "other", PatientID="Q")
    (site / "empty").mkdir()
    done = dicomnode("evaluate", "organs", "--data", site, "--out", tmp_path / "out")
    assert done.returncode == 3
    causes = {
        "empty": "is empty", "shifted": "another grid", "twice": "2 jobs",
        "unlabelled": "no label", "unseen": "no usable image", "valued": "label value 3",
    }  # fmt: skip
    for line, (name, cause) in zip(done.stderr.splitlines()[1:], causes.items(), strict=True):
        assert line.startswith(f"Case {name!r}")
        assert cause in line
    assert not any((tmp_path / "out").iterdir())


def test_a_folder_with_no_case_is_refused(tmp_path):
    with pytest.raises(Refusal, match="is empty"):
        read_site(tmp_path, "organs")


def test_training_gets_no_test_case_and_whole_patients_are_set_aside(tmp_path):
    for n in range(6):
        case(tmp_path / f"c{n}", scan(n), patient=f"P{n // 2}")
    case(tmp_path / "held", scan(9), label=None)
    (tmp_path / "splits.json").write_text('{"test": ["held"]}', "utf-8-sig")
    site = for_training(tmp_path, "organs", ["liver"])
    train, aside = ([one.name for one in some] for some in (site.train, site.validation))
    assert sorted(train + aside) == [f"c{n}" for n in range(6)]
    assert aside in (["c0", "c1"], ["c2", "c3"], ["c4", "c5"])


@pytest.mark.parametrize(
    ("splits", "why"),
    [
        ({"test": ["z"]}, "lists 'z'"),
        ({"train": ["a"], "test": ["a"]}, "'a' twice"),
        ({"val": ["a"]}, "Write .* as"),
        ({"test": ["b"]}, r"same Patient ID .* a \(train\), b \(test\)"),
        ({"train": ["c"], "test": ["d"]}, r"same image.* c \(train\), d \(test\)"),
        ({"test": ["c", "d"]}, "two patients"),
    ],
)
def test_splits_that_would_mislead_are_refused(tmp_path, splits, why):
    for name, seed, patient in (("a", 0, "P"), ("b", 1, "P"), ("c", 2, "Q"), ("d", 2, None)):
        case(tmp_path / name, scan(seed), patient=patient)
    (tmp_path / "splits.json").write_text(json.dumps(splits))
    with pytest.raises(Refusal, match=why):
        for_training(tmp_path, "organs")
