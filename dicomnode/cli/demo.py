"""`dicomnode demo`"""

import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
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

[web]
port = {web_port}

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
    stay: Annotated[
        bool | None,
        typer.Option(help="Keep the console open until Ctrl-C. By default, if in a terminal."),
    ] = None,
) -> None:
    """Start a node, its console and a small PACS, send a liver CT, and show what comes back."""
    from dicomnode.web.process import running_console
    from dicomnode.workflow.node import running_node

    try:
        out.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=out)).resolve()
    except OSError as error:
        raise UsageError(
            f"Can't write to {out}: {error.strerror}. Choose another folder with --out."
        ) from None
    files = _study(scans, folder)
    ports = dict(zip(("node_port", "pacs_port", "web_port"), _free_ports(3), strict=True))
    file = folder / "ae_config.toml"
    file.write_text(_CONFIG.format(host=_LOOPBACK, pipeline=_PIPELINE, **ports))
    told: list[str] = []

    def tell(link: str) -> None:
        """It is said again under the results, which push it out of sight."""
        told.append(link)
        say(link)

    with (
        _pacs(folder / "pacs", ports["pacs_port"]),
        running_node(file) as config,
        running_console(config, file, tell),
    ):
        say(f"Node on port {ports['node_port']}, PACS on port {ports['pacs_port']}.")
        _send(files, config.node.ae_title, config.node.port)
        is_delivered = _show(config.node.data_dir, folder / "pacs" / "stored")
        if sys.stdin.isatty() and sys.stdout.isatty() if stay is None else stay:
            say("\n".join(["", *told, "Ctrl-C ends the demo."]))
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            with suppress(KeyboardInterrupt):
                threading.Event().wait()
        else:
            say(f"To see this in the console: dicomnode serve --config {file}")
    raise typer.Exit(0 if is_delivered else REFUSED)


def _send(files: list[Path], title: str, port: int) -> None:
    from dicomnode.config import Peer
    from dicomnode.network.entity import Entity
    from dicomnode.network.sender import send

    say(f"Sending {len(files)} images.")
    answers = send(Entity("SCANNER"), Peer(ae_title=title, host=_LOOPBACK, port=port), files)
    for answer, _ in zip(answers, watched(files, "Sending"), strict=False):
        if answer.verdict != "stored":
            raise Refusal(
                f"The node {answer.note}. See what `dicomnode inspect` says of the files."
            )


def _show(data_dir: Path, stored: Path) -> bool:
    """Wait for the results and print them. True if any was delivered."""
    from dicomnode.worker.job import RESULT, read_result
    from dicomnode.workflow.status import list_jobs, nothing_left

    _wait("Analysing and delivering", lambda: nothing_left(data_dir))
    jobs = [job for job in list_jobs(data_dir) if job["state"] != "superseded"]
    for job in jobs:
        results = Path(job["folder"], RESULT)
        if job["state"] == "failed":
            raise RuntimeError(f"{job['reason']} ({job['folder']})")
        if job["state"] == "held":
            say(f"Held: {job['reason']}")
            continue
        print_result(read_result(results), results)
    say(f"The PACS now holds {len(list(stored.iterdir()))} objects, in {stored}")
    return any(job["state"] == "delivered" for job in jobs)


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
