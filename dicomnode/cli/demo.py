"""`dicomnode demo`"""

import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from dicomnode.cli.terminal import REFUSED, print_result, progress, say, watched
from dicomnode.errors import Refusal, UsageError

_PIPELINE, _LOOPBACK = "liver_lesions", "127.0.0.1"
_CONFIG = """\
[node]
port = {node_port}
quiet_seconds = 3
gather_seconds = 3

[peers.scanner]
ae_title = "SCANNER"
host = "{host}"

[peers.pacs]
ae_title = "PACS"
host = "{host}"
port = {pacs_port}

[[routes]]
pipeline = "{pipeline}"
send_to = ["pacs"]
"""


def demo(
    scans: Annotated[
        Path | None,
        typer.Option("--input", help="Your own liver CT, as DICOM. By default, a phantom."),
    ] = None,
    out: Annotated[Path, typer.Option(help="Each demo gets a new folder in here.")] = Path(
        "demo-output"
    ),
) -> None:
    """Start a node and a small PACS, send a liver CT, and show what comes back."""
    from dicomnode.config import Peer, load_config
    from dicomnode.network.entity import Entity
    from dicomnode.network.sender import send
    from dicomnode.worker.job import RESULT, read_result
    from dicomnode.workflow.node import running_node
    from dicomnode.workflow.status import list_jobs, nothing_left

    try:
        out.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=out)).resolve()
    except OSError as error:
        raise UsageError(
            f"Can't write to {out}: {error.strerror}. Choose another folder with --out."
        ) from None
    files = _study(scans, folder)
    node_port, pacs_port = _free_ports(2)
    file = folder / "ae_config.toml"
    file.write_text(
        _CONFIG.format(host=_LOOPBACK, node_port=node_port, pacs_port=pacs_port, pipeline=_PIPELINE)
    )
    config = load_config(file)
    with _pacs(folder / "pacs", pacs_port), running_node(config, file):
        say(f"Node on port {node_port}, PACS on port {pacs_port}. Sending {len(files)} images.")
        node = Peer(ae_title=config.node.ae_title, host=_LOOPBACK, port=node_port)
        for answer, _ in zip(
            send(Entity("SCANNER"), node, files), watched(files, "Sending"), strict=False
        ):
            if answer.verdict != "stored":
                raise Refusal(
                    f"The node {answer.note}. See what `dicomnode inspect` says of the files."
                )
        _wait("Analysing and delivering", lambda: nothing_left(config.node.data_dir))
    jobs = [job for job in list_jobs(config.node.data_dir) if job["state"] != "superseded"]
    for job in jobs:
        results = Path(job["folder"], RESULT)
        if job["state"] == "failed":
            raise RuntimeError(f"{job['reason']} ({job['folder']})")
        if job["state"] == "held":
            say(f"Held: {job['reason']}")
            continue
        print_result(read_result(results), results)
    stored = folder / "pacs" / "stored"
    say(f"The PACS now holds {len(list(stored.iterdir()))} objects, in {stored}")
    raise typer.Exit(0 if any(job["state"] == "delivered" for job in jobs) else REFUSED)


def _study(scans: Path | None, folder: Path) -> list[Path]:
    from dicomnode.imaging.files import find
    from dicomnode.imaging.writer import write_series

    if scans is None:
        from dicomnode.learning.lab import lab_of

        say("Making a phantom: a synthetic abdomen, not a patient.")
        phantom = lab_of(_PIPELINE).phantom
        assert phantom
        return write_series(phantom(), folder / "phantom", SeriesDescription="Liver phantom")
    found = find([scans], folder, watched)
    if damaged := next((image for image in found.images if image.damage), None):
        raise Refusal(f"{damaged.name} {damaged.damage}.")
    files = [image.path for image in found.images if image.tags.get("MediaStorageSOPClassUID")]
    if not files:
        raise Refusal(f"{scans} holds no DICOM files that can be sent. Try `dicomnode run` on it.")
    return files


def _free_ports(count: int) -> list[int]:
    sockets = [socket.create_server((_LOOPBACK, 0)) for _ in range(count)]
    ports = [server.getsockname()[1] for server in sockets]
    for server in sockets:
        server.close()
    return ports


@contextmanager
def _pacs(folder: Path, port: int) -> Iterator[None]:
    """pynetdicom's qrscp. The node's outbox waits for it to come up."""
    (folder / "stored").mkdir(parents=True)
    settings = {
        "--port": port,
        "--ae-title": "PACS",
        "--bind-address": _LOOPBACK,
        "--database-location": folder / "index.sqlite",
        "--instance-location": folder / "stored",
    }
    arguments = [str(word) for pair in settings.items() for word in pair]
    with subprocess.Popen(
        [sys.executable, "-m", "pynetdicom.apps.qrscp.qrscp", "--quiet", *arguments]
    ) as pacs:
        try:
            yield
        finally:
            pacs.terminate()


def _wait(what: str, done: Callable[[], Any], seconds: float = 1800) -> None:
    deadline = time.monotonic() + seconds
    with progress() as bars:
        bars.add_task(what, total=None)
        while not done():
            if time.monotonic() > deadline:
                raise RuntimeError(f"{what} did not end within {seconds:g} s.")
            time.sleep(0.25)
