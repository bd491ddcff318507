"""A mixed day of studies, from storescu through the node to Orthanc.

python -m benchmarks.day [--studies 200]

The settings are the shipped ones, but that a series with a hole is awaited for 30 s, not 600.
"""

import argparse
import json
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path

import psutil
from pydicom import dcmread

from benchmarks.day_cases import Arrival, arrivals
from benchmarks.memory import peaks_gb
from benchmarks.table import markdown
from tests.support.console import Client, add_user, with_token
from tests.support.programs import Node, orthanc, until

_MOST_QUEUED = 3
_PARTS = ("node", "console", "workers")


def _parts_of(pid: int, web_port: int) -> Callable[[int], str]:
    """The console is the child that listens on its port."""

    def console() -> int | None:
        children = psutil.Process(pid).children()
        ports = {s.laddr.port: child.pid for child in children for s in child.net_connections()}
        return ports.get(web_port)

    known = {pid: "node", until(console): "console"}
    return lambda process: known.get(process, "workers")


def _send(node: Node, client: Client, arrival: Arrival) -> None:
    """As fast as the worker keeps up, while someone looks at the console."""
    until(lambda: node.states().count("queued") < _MOST_QUEUED, seconds=600, pause=0.5)
    arrival.send(node.send)
    client.get("/").raise_for_status()


def _ending(study: dict) -> tuple[str, str]:
    """What the console says has become of a study, and why."""
    jobs = [job for job in study["jobs"] if job["state"] != "superseded"]
    if jobs:
        return "+".join(job["state"] for job in jobs), jobs[-1]["reason"] or ""
    reasons = [
        [route["reason"] for route in series["routes"]] or [series["skipped"]]
        for series in study["series"]
    ]
    is_stated = reasons and all(map(all, reasons))
    return "skipped", f"One for each route, the first being: {reasons[0][0]}" if is_stated else ""


def _check_endings(client: Client, sent: list[Arrival]) -> list[str]:
    """Print how each kind of study ended. Gives the faults."""
    studies = [client.get(f"/api/studies/{n}").json() for n in range(1, len(sent) + 1)]
    endings = {study["study_uid"]: _ending(study) for study in studies}
    counts, examples, faults = Counter(), {}, []
    for one in sent:
        state, reason = endings[one.study_uid]
        counts[one.kind.name, state] += 1
        examples[one.kind.name, state] = reason
        if state != one.kind.ending or not (reason or state == "delivered"):
            faults.append(f"{one.kind.name} ended {state!r}, with the reason {reason!r}.")
    rows = ([*key, str(count), examples[key]] for key, count in counts.items())
    print(*markdown(("Study", "Ended", "Count", "Reason, of the last"), rows), sep="\n")
    return faults


def _check_pacs(node: Node, get: Callable[..., bytes]) -> list[str]:
    """Each study has the objects of its one delivered or refused job there, and no others."""
    due, held = defaultdict(list), defaultdict(list)
    for job in node.jobs():
        if job["state"] in ("delivered", "refused"):
            files = Path(job["folder"]).glob("result/*.dcm")
            due[job["study_uid"]] += [dcmread(path).SOPInstanceUID for path in files]
    for study in json.loads(get("/studies?expand")):
        for instance in json.loads(get(f"/studies/{study['ID']}/instances")):
            study_uid = study["MainDicomTags"]["StudyInstanceUID"]
            held[study_uid].append(instance["MainDicomTags"]["SOPInstanceUID"])
    print(f"\nOrthanc holds {sum(map(len, held.values()))} objects of {len(held)} studies.")
    return [
        f"Orthanc holds {len(held[uid])} objects of study {uid}, not the {len(due[uid])} due."
        for uid in {*due, *held}
        if sorted(due[uid]) != sorted(held[uid])
    ]


def run(folder: Path, count: int) -> list[str]:
    """Print the day. Gives the faults."""
    node, day, fifths = Node.shipped(folder), arrivals(folder / "cases", count), []
    node.reconfigure("[node]", "[node]\ngather_seconds = 30")
    with orthanc(folder / "orthanc", node.pacs_port) as get, node.running() as process:
        add_user(node, "bench", "operator")
        client, start = with_token(node, "bench", "operator"), time.monotonic()
        part_of = _parts_of(process.pid, node.web_port)
        for fifth in range(5):
            with peaks_gb(process.pid, part_of) as peaks:
                for arrival in day[fifth * count // 5 : (fifth + 1) * count // 5]:
                    _send(node, client, arrival)
                if fifth == 4:
                    node.finish()
            fifths.append(peaks)
        print(f"{count} studies in {time.monotonic() - start:.0f} s.\n")
        faults = _check_endings(client, day) + _check_pacs(node, get)
    rows = ([part, *(f"{peaks[part] * 1024:.0f}" for peaks in fifths)] for part in _PARTS)
    print("", *markdown(("Peak MB in each fifth", *"12345"), rows), sep="\n")
    return faults


def main() -> None:
    """Ends with status 1 if a study ended otherwise than it should."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=200)
    if (count := parser.parse_args().studies) < 5:
        parser.error("there must be at least five studies")
    with tempfile.TemporaryDirectory() as name:
        faults = run(Path(name), count)
    if faults:
        sys.exit("\n".join(faults))
    print("\nEach study ended as it should, for a stated reason. Each result is in Orthanc once.")


if __name__ == "__main__":
    main()
