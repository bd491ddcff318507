"""When a series counts as whole, and what comes of it."""

import json
import time
from pathlib import Path

import psutil
from pydicom import dcmread, uid

from dicomnode.sdk import Grid, Volume
from tests.support.programs import (
    Node,
    modalities,
    stored,
    storescp,
    until,
    validator_errors,
)
from tests.support.scans import encode, ids_of, lopsided, series, upright
from tests.support.wire import associated, send_most_of

RESULT = ["SEG", "SR", "OT", "DOC"]


def result_of(job):
    return json.loads(Path(job["folder"], "result", "result.json").read_text())


def sources_of(seg):
    return len(seg.ReferencedSeriesSequence[0].ReferencedInstanceSequence)


def outlasts_the_quiet(condition):
    """Whether something holds for twice the quiet period."""
    end = time.monotonic() + 2
    until(lambda: time.monotonic() > end or not condition())
    return condition()


def test_copies_in_any_syntax_and_its_own_results_start_nothing(site, tmp_path):
    paths = series(tmp_path)
    assert site.send(*paths)
    site.finish()
    results = [one.filename for one in stored(site.pacs, paths[0])]
    encode(paths[:6], uid.JPEGLSLossless)
    assert site.send(*paths, *results, options=["-xt"])
    site.finish()
    jobs = json.loads(site.command("jobs", "--json").stdout)
    (job,) = (job for job in jobs if job["study_uid"] == dcmread(paths[0]).StudyInstanceUID)
    assert (job["pipeline"], job["state"], job["reason"]) == ("bright", "delivered", None)
    assert modalities(site.pacs, paths[0]) == RESULT
    assert not any("libtorch" in m.path for m in psutil.Process(site.process.pid).memory_maps())


def test_the_log_is_structured_and_only_the_audit_trail_names_the_patient(site, tmp_path):
    dark = Volume(lopsided().array // 10, upright())
    tags = dict.fromkeys(("PatientName", "PatientID", "AccessionNumber"), "Secret")
    whole = series(tmp_path / "whole", **tags)
    thick = series(tmp_path / "thick", dark, SeriesDescription="Secret", SliceThickness=9, **tags)
    assert site.send(*whole, *thick)
    (job,) = site.finish(whole[0])
    fields = {"level": "info", "job": job["id"], "pipeline": "bright", "state": "delivered"}
    until(lambda: any(fields.items() <= line.items() for line in site.logged()))
    assert "Secret" not in site.log.read_text()
    assert job["study_uid"] not in site.log.read_text()
    first, *later = json.loads(site.command("audit", "--job", job["id"], "--json").stdout)
    assert (first["event"], first["actor"], first["patient_id"]) == (
        "received",
        "SCANNER",
        "Secret",
    )
    work = ["routed", "queued", "running", "analysed", "waiting", "complete"]
    events = [*work, "sending", *["sent"] * 4, "delivered"]
    assert [entry["event"] for entry in later] == events


def test_a_hole_is_waited_for_and_a_late_end_replaces_and_rejects_the_result(site, tmp_path):
    paths = series(tmp_path)
    assert site.send(*paths[:4], *paths[5:10])
    until(lambda: site.states(paths[0]) == ["waiting"])
    assert "Slices are missing" in site.jobs(paths[0])[0]["reason"]
    assert site.send(paths[4])
    site.finish()
    assert site.send(*paths[10:])
    jobs = site.finish(paths[0])
    assert [job["state"] for job in jobs] == ["superseded", "superseded", "delivered"]
    assert [len(job["to_delete"]) for job in jobs] == [0, 1, 0]
    assert [sources_of(seg) for seg in stored(site.pacs, paths[0], "SEG")] == [10, 12]
    first, second = stored(site.pacs, paths[0], "SR")
    cited = second.PredecessorDocumentsSequence[0].ReferencedSeriesSequence[0]
    assert cited.ReferencedSOPSequence[0].ReferencedSOPInstanceUID == first.SOPInstanceUID
    assert second.SeriesDescription.startswith("REPLACEMENT")
    assert validator_errors(second.filename) == []
    (note,) = stored(site.pacs, paths[0], "KO")
    rejected = [
        i.ReferencedSOPSequence[0].ReferencedSOPInstanceUID for i in note.ContentSequence[1:]
    ]
    assert rejected == [one.SOPInstanceUID for one in stored(site.pacs, paths[0])[:4]]


def test_an_association_for_each_image_makes_one_result(site, tmp_path):
    paths = series(tmp_path, lopsided(upright(6)))
    with associated(site) as association:  # so that a slow test machine is no late sender
        association.send_c_store(paths[0])
        assert all(site.send(path) for path in paths[1:])
    site.finish()
    assert [sources_of(seg) for seg in stored(site.pacs, paths[0], "SEG")] == [6]


def test_an_open_transfer_or_a_sender_that_starts_again_keeps_the_result_back(site, tmp_path):
    paths = series(tmp_path)

    def is_waiting():
        return site.states(paths[0]) == ["waiting"]

    with associated(site) as second:
        with associated(site) as first:
            assert all(first.send_c_store(path).Status == 0 for path in paths[:7])
            until(is_waiting)
            assert outlasts_the_quiet(is_waiting)
            send_the_rest = send_most_of(second, paths[6])
            header_bytes = paths[6].read_bytes().index(b"\xe0\x7f\x10\x00") + 200
            until(lambda: site.bytes_arriving() > header_bytes)
        assert outlasts_the_quiet(is_waiting)
        send_the_rest()
    with associated(site) as third:
        other = series(tmp_path / "other", SeriesNumber=9)[0]
        # Each copy is followed by another study's image, so only the copies hold the result.
        assert outlasts_the_quiet(
            lambda: (
                all(third.send_c_store(p).Status == 0 for p in (paths[0], other)) and is_waiting()
            )
        )
    assert [job["state"] for job in site.finish(paths[0])] == ["delivered"]


def test_two_series_make_one_job(site, tmp_path):
    after = series(tmp_path / "after", SeriesDescription="pair after")
    darker = Volume(lopsided().array - 75, upright())
    before = series(
        tmp_path / "before", darker, SeriesDescription="pair before", **ids_of(after[0])
    )
    assert site.send(*after)
    assert "'before'" in until(lambda: site.jobs(after[0]) and site.jobs(after[0])[0]["reason"])
    assert site.send(*before)
    job = site.finish(after[0])[-1]
    assert (job["state"], len(job["series_uids"])) == ("delivered", 2)
    assert result_of(job)["findings"][0]["measurements"] == {"gain_hu": 75}


def trio(folder):
    red = series(folder / "red", SeriesDescription="trio red")
    others = [
        series(folder / name, SeriesDescription=f"trio {name}", SeriesNumber=n, **ids_of(red[0]))
        for n, name in enumerate(("green", "blue"), start=2)
    ]
    return red, *others


def test_a_job_that_gathers_series_is_one_job_and_runs_once(site, tmp_path):
    red, green, blue = trio(tmp_path)
    for count, paths in enumerate((red, green), start=1):
        assert site.send(*paths)
        until(lambda n=count: [len(job["series_uids"]) for job in site.jobs(red[0])] == [n])
        (job,) = site.jobs(red[0])
        assert (job["state"], Path(job["folder"]).exists()) == ("waiting", False)
        assert "More series are expected" in job["reason"]
    assert site.send(*blue)
    (done,) = site.finish(red[0])
    assert (done["id"], done["state"], len(done["series_uids"])) == (job["id"], "delivered", 3)


def test_another_routes_series_replaces_nothing(site, tmp_path):
    paths = series(tmp_path / "first")
    assert site.send(*paths)
    site.finish()
    assert site.send(*series(tmp_path / "other", SeriesNumber=20, **ids_of(paths[0])))
    assert [job["state"] for job in site.finish(paths[0])] == ["delivered", "delivered"]
    assert modalities(site.pacs, paths[0]) == RESULT * 2


def test_after_gather_seconds_a_job_does_with_what_it_has_or_is_refused(tmp_path):
    routes = (
        'pipeline = "bright"\nmatch = { SeriesDescription = { not = "trio*" } }\n[[routes]]\n'
        'send_to = ["pacs"]\npipeline = "trio"\nmatch = { SeriesDescription = "trio*" }'
    )
    node = Node(tmp_path, routes, gather=2)
    dark = series(tmp_path / "dark", Volume(lopsided().array // 10, upright()))
    scout = series(tmp_path / "scout", ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])[:1]
    holed, (red, green, blue) = series(tmp_path / "holed"), trio(tmp_path)
    with storescp(tmp_path / "pacs", node.pacs_port) as pacs, node.running():
        assert node.send(*dark, *scout, *holed[:5], *holed[6:], *red, *green)
        node.finish()
        assert node.states(red[0]) == ["delivered"]
        assert node.send(*blue)
        node.finish()
    assert node.states(red[0]) == ["superseded", "delivered"]
    for paths, reason, sent in (
        (dark, "Nothing is bright", ["OT"]),
        (scout, "scout", []),
        (holed, "Slices are missing", ["OT"]),
    ):
        (job,) = node.jobs(paths[0])
        assert (job["state"], modalities(pacs, paths[0])) == ("refused", sent)
        assert reason in job["reason"]
    assert validator_errors(stored(pacs, dark[0])[0].filename) == []
    assert len(node.spooled()) == 60


def test_a_result_stands_if_the_series_that_was_to_replace_it_turns_out_broken(site, tmp_path):
    paths = series(tmp_path / "thick")
    assert site.send(*paths)
    site.finish()
    fine = Grid.regular((40, 20, 26), [-10, -20, 30], [[0, 0, 1], [0, 1.5, 0], [1, 0, 0]])
    thin = series(tmp_path / "thin", lopsided(fine), **ids_of(paths[0]))
    with associated(site) as association:  # while it is open, no replacement leaves
        for path in thin[:30]:
            association.send_c_store(path)
        until(lambda: site.states(paths[0])[0] == "superseded")
        for path in thin[35:]:
            association.send_c_store(path)
        until(lambda: site.states(paths[0])[0] == "delivered")
    assert [job["state"] for job in site.finish(paths[0])] == ["delivered", "superseded"]
    assert modalities(site.pacs, paths[0]) == RESULT
