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
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dicomnode.cli.terminal import REFUSED, plain, print_result, progress, say, watched
from dicomnode.errors import Refusal, UsageError

if TYPE_CHECKING:
    from dicomnode.config import Config

_LOOPBACK, _BRIEF_FINDINGS = "127.0.0.1", 7
_SHORT_WAITS = "[node]\nquiet_seconds = 3\ngather_seconds = 3\n"
_ANY_CT = """
[[routes]]               # the demo's own: a CT is taken for a liver CT, whatever its description
pipeline = "liver_lesions"
match.Modality = "CT"
send_to = ["pacs"]
"""


def demo(
    scans: Annotated[
        Path | None,
        typer.Option("--input", help="Your own scans, as DICOM. By default, five phantoms."),
    ] = None,
    out: Annotated[Path, typer.Option(help="Each demo gets a new folder in here.")] = Path(
        "demo-output"
    ),
    stay: Annotated[
        bool | None,
        typer.Option(help="Keep the console open until Ctrl-C. By default, if in a terminal."),
    ] = None,
) -> None:
    """Start a node, its console and a small PACS, send it scans, and show what comes back."""
    from dicomnode.config.starter import write_starter
    from dicomnode.web.process import running_console
    from dicomnode.workflow.node import running_node

    try:
        out.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=out)).resolve()
    except OSError as error:
        raise UsageError(
            f"Can't write to {out}: {error.strerror}. Choose another folder with --out."
        ) from None
    own = _own_files(scans, folder) if scans else None
    node_port, pacs_port, web_port = _free_ports(3)
    write_starter(
        file := folder / "ae_config.toml",
        {"node": {"port": node_port}, "web": {"port": web_port}, "peers.pacs": {"port": pacs_port}},
    )
    shipped = file.read_text(encoding="utf-8").replace("[node]\n", _SHORT_WAITS)
    file.write_text(shipped + _ANY_CT * bool(own), encoding="utf-8")
    told: list[str] = []

    def tell(link: str) -> None:
        """It is said again under the results, which push it out of sight."""
        told.append(link)
        say(link)

    with (
        _pacs(folder / "pacs", pacs_port),
        running_node(file) as config,
        running_console(config, file, tell),
    ):
        say(f"Node on port {node_port}, PACS on port {pacs_port}.")
        for files in [own] if own else _phantoms(config, folder / "phantoms"):
            _send(files, config)
        has_results = _show(config.node.data_dir, folder / "pacs" / "stored", in_full=bool(own))
        if sys.stdin.isatty() and sys.stdout.isatty() if stay is None else stay:
            say("\n".join(["", *told, "Ctrl-C ends the demo."]))
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            with suppress(KeyboardInterrupt):
                threading.Event().wait()
        else:
            say(f"To see this in the console: dicomnode serve --config {file}")
    raise typer.Exit(0 if has_results else REFUSED)


def _send(files: list[Path], config: "Config") -> None:
    from dicomnode.config import Peer
    from dicomnode.network.entity import Entity
    from dicomnode.network.sender import send

    node = Peer(ae_title=config.node.ae_title, host=_LOOPBACK, port=config.node.port)
    say(f"Sending {len(files)} images.")
    answers = send(Entity("STORESCU"), node, files)
    for answer, _ in zip(answers, watched(files, "Sending"), strict=False):
        if answer.verdict != "stored":
            raise Refusal(
                f"The node {answer.note}. See what `dicomnode inspect` says of the files."
            )


def _show(data_dir: Path, stored: Path, in_full: bool) -> bool:
    """Wait for the results and print them. True if any was delivered, or awaits review."""
    from dicomnode.workflow.status import list_jobs, nothing_left

    _wait("Analysing and delivering", lambda: nothing_left(data_dir))
    jobs = [job for job in list_jobs(data_dir) if job["state"] != "superseded"]
    is_ok = [_print_job(job, in_full) for job in jobs]
    if not jobs:
        say("No route takes these images. The study's page in the console says why.")
    say(f"\nThe PACS now holds {len(list(stored.iterdir()))} objects, in {stored}")
    return any(is_ok)


def _print_job(job: dict[str, Any], in_full: bool) -> bool:
    """True if it has a result."""
    from dicomnode.worker.job import RESULT, read_result

    if job["state"] == "failed":
        raise RuntimeError(f"{job['reason']} ({job['folder']})")
    why = f" {job['reason']}" if job["state"] == "held" else ""
    say(f"\nJob {job['id']}, {job['pipeline']}: {job['state']}.{why}")
    if not (results := Path(job["folder"], RESULT)).exists():
        return False
    result = read_result(results)
    if in_full or result["status"] != "ok":
        print_result(result, results)
    else:
        _print_briefly(result, results)
    return bool(result["status"] == "ok")


def _print_briefly(result: dict[str, Any], folder: Path) -> None:
    """The first measurement of the first few findings."""
    findings = result["findings"]
    for finding in findings[:_BRIEF_FINDINGS]:
        values = [f"{key} {plain(value)}" for key, value in finding["measurements"].items()]
        say(f"  {finding['label']:<40}{''.join(values[:1])}".rstrip())
    if len(findings) > _BRIEF_FINDINGS:
        say(f"  and {len(findings) - _BRIEF_FINDINGS} more")
    for warning in result["warnings"]:
        say(f"  Warning: {warning}")
    say(f"  Pictures, report.pdf and the rest are in {folder}")


def _phantoms(config: "Config", folder: Path) -> Iterator[list[Path]]:
    """The files of each routed pipeline's phantom. The next is made while the node works."""
    from dicomnode.learning.lab import lab_of

    for pipeline in dict.fromkeys(route.pipeline for route in config.routes):
        if write := lab_of(pipeline).phantom:
            say(f"Making a phantom for {pipeline}: it is synthetic, not a patient.")
            write(folder / pipeline)
            yield sorted((folder / pipeline).rglob("*.dcm"))


def _own_files(scans: Path, folder: Path) -> list[Path]:
    from dicomnode.imaging.files import find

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
