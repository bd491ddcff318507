import json
import shutil
import sys
from pathlib import Path

from tests.support.console import signed_in
from tests.support.plugins import install, install_probe, level, put_on_path
from tests.support.programs import Node, call, stored, storescp, until
from tests.support.scans import ids_of, lopsided, series

EXAMPLE = Path(__file__).parents[2] / "docs" / "example-pipeline"
SOUND = "from site_pipelines import Bright as Plugin"
STRAYS = """
from site_pipelines import SPOT, Bright, Finding

class Plugin(Bright):
    def run(self, case):
        ct = case.volume("ct")
        return [Finding(SPOT, ct.on(ct.grid.crop(ct.above(300).box)).above(0))]
"""
FAULTY = {
    "raises": ("1 / 0", "raises ZeroDivisionError: division by zero at "),
    "exits": ("raise SystemExit(0)", "raises SystemExit"),
    "crashes": ("import ctypes\nctypes.string_at(0)", "crashes Python (Segmentation fault"),
    "strays": (STRAYS, "is not on the grid"),
}


def routes(*names):
    keys = (f'pipeline = "{name}"\nmatch.PatientID = "{name}"\n' for name in names)
    return '[[routes]]\nsend_to = ["pacs"]\n'.join(keys)


def result_of(job):
    return json.loads(Path(job["folder"], "result", "result.json").read_text())


def test_the_example_installs_and_is_served_beside_broken_plug_ins(tmp_path, monkeypatch):
    source, site = shutil.copytree(EXAMPLE, tmp_path / "example"), tmp_path / "site"
    offline = ("--no-deps", "--no-build-isolation", "--no-index")
    done = call(sys.executable, "-m", "pip", "install", *offline, "--target", site, source)
    assert done.returncode == 0, done.stderr
    shutil.rmtree(source / "metal_finder")
    put_on_path(monkeypatch, site)
    done = call(sys.executable, "-m", "pytest", cwd=source)
    assert done.returncode == 0, done.stdout

    for name, (text, _) in FAULTY.items():
        install(site, name, text)
    node = Node(tmp_path, routes(*FAULTY, "metal")).with_console()
    checks = {one["subject"]: one for one in json.loads(node.command("check", "--json").stdout)}
    assert checks["pipeline metal"]["ok"]
    for name in ("raises", "exits", "crashes"):
        assert FAULTY[name][1] in checks[f"pipeline {name}"]["detail"]

    (screw := lopsided()).array[:] *= 5
    screw.array[0] = -1000
    studies = {name: series(tmp_path / name, screw, PatientID=name) for name in (*FAULTY, "metal")}
    with storescp(tmp_path / "pacs", node.pacs_port) as pacs:
        with node.running():
            assert node.send(*(path for paths in studies.values() for path in paths))
            jobs = {job["pipeline"]: job for job in node.finish() if job["state"] != "superseded"}
            client = signed_in(node, "ada", "viewer")
            assert client.get("/").text.count("A route is out of order") == 3
            for name, (_, cause) in FAULTY.items():
                reason = jobs[name]["reason"]
                assert (jobs[name]["state"], name in reason, cause in reason) == ("failed", 1, 1)
                assert cause in client.get(f"/jobs/{jobs[name]['id']}").text
        assert jobs["metal"]["state"] == "delivered"
        assert result_of(jobs["metal"])["findings"][0]["measurements"] == {"volume_ml": 0.9}
        assert (
            len(stored(pacs, modality="SEG")) == len(stored(pacs, studies["metal"][0], "SEG")) == 1
        )

        for name in ("raises", "exits", "crashes"):
            install(site, name, SOUND)

        with node.running():
            node.finish()
    assert node.standing() == ["delivered"] * 4 + ["failed"]


def test_results_outlast_an_upgrade_and_a_route_follows_its_folder(tmp_path, monkeypatch):
    shipped, ours = install_probe(tmp_path / "site", "gauge"), level(tmp_path / "ours", 2)
    put_on_path(monkeypatch, tmp_path / "site")
    text = (
        'pipeline = "gauge"\nmatch = { PatientID = "sent", SeriesNumber = 1 }\n'
        '[[routes]]\npipeline = "gauge"\nmatch.PatientID = "held"\nreview = true\n'
        '[[routes]]\npipeline = "gauge"\nmatch.PatientID = "ours"\nmodels = ["ours"]\n'
    )
    node = Node(tmp_path, text)
    sent, held, first, second = (
        series(tmp_path / f"{n}", PatientID=who)
        for n, who in enumerate(("sent", "held", "ours", "ours"))
    )

    def last(study):
        result = result_of(node.finish(study[0])[-1])
        logit = result["findings"][0]["measurements"]["logit"]
        return logit, result["models"]["level"], result["evidence"]

    with storescp(tmp_path / "pacs", node.pacs_port) as pacs:
        with node.running():
            assert node.send(*sent, *held, *first)
            before = last(first)
            level(ours, 3)
            assert node.send(*second)
            after = last(second)
        assert (before[0], after[0], len({"1.0", before[1], after[1]})) == (2, 3, 3)

        level(shipped, 5, name=None, version="2.0", evidence="phantom")
        jobs, objects = node.jobs(), len(stored(pacs))
        late = series(tmp_path / "late", SeriesNumber=2, **ids_of(sent[0]))
        with node.running():
            assert node.send(*sent, *late, *held, *second)
            assert (node.finish(), len(stored(pacs))) == (jobs, objects)
            assert node.command("drop", node.jobs(held[0])[-1]["id"], 2).returncode == 0
            until(lambda: node.states(held[0])[-1] in ("held", "failed"))
            assert last(held) == (1, "1.0", "real")

            (ours / "checkpoint.safetensors").touch()
            assert node.send(*(third := series(tmp_path / "third", PatientID="ours")))
            assert "is unfinished" in node.finish(third[0])[-1]["reason"]
