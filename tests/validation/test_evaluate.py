import csv
import json
import re

import numpy as np
import pytest

from dicomnode.errors import UsageError
from dicomnode.validation import evaluation
from dicomnode.validation.evaluation import Request
from dicomnode.validation.report import write_report
from tests.support.plugins import level
from tests.support.programs import dicomnode
from tests.support.scans import spotted, upright
from tests.validation.cases import LARGE, MIDDLE, blank, case, figure, save, scan, truth
from tests.validation.reading import read_site

ODD = "=<b>$x^$"


@pytest.fixture
def report(tmp_path, monkeypatch):
    """Evaluates `tmp_path / "site"`, without the pictures that take most of the time."""
    monkeypatch.setattr(evaluation, "worst_of", lambda _: [])
    monkeypatch.setattr(evaluation, "_plots", lambda _: [])

    def run(pipeline, **more):
        done = evaluation.evaluate(Request(pipeline, tmp_path / "site", **more))
        return write_report(tmp_path, done)

    return run


def rows_of(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def otherwise(ct):
    """The large lesion is half as thick, the middle one is none, and there is another."""
    label = truth(ct)
    label[1:3, 3:9, 12:22] = label[MIDDLE] = 1
    label[2:4, 12:15, 2:5] = 2
    return label


def test_a_report_counts_what_was_refused_missed_false_and_withheld(tmp_path):
    site, out = tmp_path / "site", tmp_path / "out"
    case(site / "exact", patient="SECRET")
    case(site / ODD, scan(1), otherwise)
    case(site / "refused", blank(), lambda _: truth(scan()))
    case(site / "taught", scan(2), label=None)
    (site / "splits.json").write_text(json.dumps({"test": ["exact", ODD, "refused"]}))
    command = ("evaluate", "organs", "--data", site, "--out", out)
    done = dicomnode(*command)
    assert done.returncode == 0, done.stderr
    assert "5 of 9" in done.stdout

    document = json.loads((out / "validation.json").read_bytes())
    dice = 2 * (0.36 + 0.036) / (0.936 + 0.36 + 0.036 + 0.054)
    assert figure(document, "liver", "Dice")["value"] == pytest.approx(2 / 3)
    assert figure(document, "lesion", "Dice")["value"] == pytest.approx((1 + dice) / 3)
    assert figure(document, "lesion volume_ml", "bias")["value"] == pytest.approx(0.36 / 3)
    for subject, name, counts in (
        ("cases", "refused", "1 of 3"),
        ("lesion", "found", "5 of 9"),
        ("lesion", "false findings a scan", "1 in 2 scans"),
        ("lesion volume_ml", "measured", "3 of 9; 1 missed; 3 refused; 2 withheld"),
    ):
        assert figure(document, subject, name)["counts"] == counts
    odd, _, refused = rows_of(out / "cases.csv")
    assert (odd["case"], float(odd["lesion: Dice"])) == (f"'{ODD}", round(dice, 4))
    assert refused["remarks"].startswith("There is no liver")

    page = (out / "validation.html").read_text(encoding="utf-8")
    titles = re.findall(r'<img src="data:image/png;base64,[^"]+" alt="([^"]+)"', page)
    assert {"lesion volume_ml", "refused: lesion, Dice 0.00"} < set(titles)
    assert "=&lt;b&gt;$x^$: lesion, 1 false" in titles
    assert "Research use" in page
    assert "<b>" not in page
    assert "SECRET" not in page

    again = dicomnode(*command)
    assert (again.returncode, "already holds" in again.stderr) == (2, True)
    assert (out / "validation.html").read_text(encoding="utf-8") == page


def test_two_models_side_by_side_and_a_case_that_was_learnt(tmp_path, report):
    for seed in range(3):
        case(tmp_path / "site" / f"c{seed}", scan(seed))
    tuned = level(tmp_path / "tuned", 6.5)
    learnt = read_site(tmp_path / "site", "learnt")[1].fingerprint
    (tuned / "cases.json").write_text(json.dumps([learnt]))
    document = report("learnt", models=[str(tuned)])
    found = [figure(document, "lesion", "found", s) for s in ("shipped", "candidate", "difference")]
    assert [one["value"] for one in found] == pytest.approx([1 / 3, 2 / 3, 1 / 3])
    assert re.match(r"NOT A FAIR TEST.* 1 of these 3 cases \(c1\)", document["cautions"][0])
    version = document["models"]["candidate"]["versions"]["level"]
    assert f"level {version} (" in (tmp_path / "validation.html").read_text(encoding="utf-8")
    with pytest.raises(UsageError, match="--against needs --model"):
        report("learnt", against=[str(tuned)])


def test_a_pipeline_that_declares_nothing_is_scored_by_its_findings(tmp_path, report):
    ct = case(tmp_path / "site" / "map", spotted(), lambda ct: (ct.array > 650).astype(np.uint8))
    case(tmp_path / "site" / "mask", ct, label=None)
    save(tmp_path / "site/mask/labels/spot.nii", (ct.array > 300).astype(np.uint8), ct.grid)
    document = report("spots")
    assert figure(document, "spot", "found")["counts"] == "5 of 5"
    assert figure(document, "spot", "false findings a scan")["counts"] == "1 in 2 scans"
    assert figure(document, "spot volume_ml", "mean absolute error")["value"] == pytest.approx(0)


def point_in(block):
    return ";".join(map(str, upright().to_lps([part.start for part in block])))


def test_rows_are_paired_by_place_and_never_by_value(tmp_path, report):
    for seed in range(1, 5):
        case(tmp_path / "site" / f"00{seed}", scan(seed), label=None)
    case(tmp_path / "site" / "005", blank(), label=None)
    (path := tmp_path / "surgery.csv").write_text(
        "Theatre list;;\n"
        "Case;Kind;Finding;Reader;Side;Volume (mL);Age;point_l_mm;point_p_mm;point_s_mm\n"
        f"1;lesion;a;AB;;0,16;70;{point_in(LARGE)}\n"
        f"1;lesion;a;CD;;0,20;70;{point_in(LARGE)}\n"
        f"1;lesion;b;AB;;0,72;70;{point_in(MIDDLE)}\n"
        "1;lesion;c;AB;;0,72;70;90;90;90\n"
        "2;lesion;;AB;;0,72\n"
        "3;lesion;largest;AB;;0,18\n"
        "3;lesion;;AB;R;0,72\n"
        "5;lesion;;AB;;0,72\n"
    )
    document = report("organs", reference=path)
    pairs = [
        (row["case"], float(row["reference"]), row["found"] or row["fate"])
        for row in rows_of(tmp_path / "pairs.csv")
        if row["subject"] == "lesion volume_ml"
    ]
    assert pairs == [
        ("001", 0.18, "0.72"), ("001", 0.72, "0.18"), ("001", 0.72, "missed"),
        ("002", 0.72, "ambiguous"), ("003", 0.18, "0.72"), ("003", 0.72, "0.18"),
        ("005", 0.72, "refused"),
    ]  # fmt: skip
    assert figure(document, "lesion", "found")["counts"] == "2 of 3"
    against = figure(document, "lesion volume_ml, against reader CD", "bias")
    assert against["value"] == pytest.approx(0.52)
    assert document["between_readers"][0]["readers"]["value"] == pytest.approx(0.04)
    said = " ".join(document["cautions"])
    assert "so not run: 004" in said
    assert "not used: 'Age'" in said


def test_the_public_data_takes_no_other_model(tmp_path):
    (tmp_path / "splits.json").write_text('{"liver_ct": {"train": [], "test": []}}')
    done = dicomnode("evaluate", "liver_lesions", "--data", tmp_path, "--model", "tuned")
    assert (done.returncode, "is the public data" in done.stderr) == (2, True)
