"""Runs the product and its real peers, all on loopback."""

import json
import os
import random
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path
from stat import S_ISREG

import psutil
import pytest
from pydicom import dcmread

from dicomnode.workflow.status import list_jobs, nothing_left

BIN = Path(sys.executable).parent
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
_WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_PORTS = [*range(12_000 + _WORKER, 32_000, int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1)))]
random.SystemRandom().shuffle(_PORTS)


def tool(name):
    """A system program. pynetdicom's scripts of the same names are passed over."""
    found = shutil.which(
        name, path=os.pathsep.join(["/usr/bin", "/usr/sbin", "/usr/local/bin", "/opt/homebrew/bin"])
    )
    if not found:
        pytest.skip(f"{name} is not installed (`make tools` installs it)")
    return found


def call(*command, **options):
    return subprocess.run(
        list(map(str, command)),
        capture_output=True,
        text=True,
        errors="replace",
        timeout=600,
        **options,
    )


def dicomnode(*arguments, **options):
    done = call(BIN / "dicomnode", *arguments, **options)
    assert done.returncode == 1 or "Traceback" not in done.stderr, done.stderr
    return done


def validator_errors(path):
    return [line for line in call(tool("dciodvfy"), path).stderr.splitlines() if "Error" in line]


def free_port():
    """One that neither the system nor another test gives out, however long it stays unused."""
    while True:
        with suppress(OSError), socket.create_server(("127.0.0.1", port := _PORTS.pop())):
            return port


def until(condition, seconds=120, pause=0.05):
    """The first true value of a condition."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(pause)
    return value


def stats(folder):
    """What stat says of a folder and all in it, while a running node makes and removes files."""
    found = {folder: folder.stat()}
    for parent, folders, files in os.walk(folder):
        for name in folders + files:
            with suppress(FileNotFoundError):
                found[Path(parent, name)] = Path(parent, name).stat()
    return found


def sizes(folder):
    return [found.st_size for found in stats(folder).values() if S_ISREG(found.st_mode)]


def has_ended(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextmanager
def background(*command, log):
    with (
        log.open("ab") as file,
        subprocess.Popen(list(map(str, command)), stdout=file, stderr=file) as process,
    ):
        try:
            yield process
        finally:
            process.terminate()


def echo(port, calling="SCANNER", called="DICOMNODE"):
    return call(tool("echoscu"), "-aet", calling, "-aec", called, "127.0.0.1", port).returncode == 0


def storescu(port, calling, called, *options):
    """dcmtk's command line, up to the files."""
    titles = ("-aet", calling, "-aec", called)
    return ["env", "TCP_NODELAY=1", tool("storescu"), "-R", *options, *titles, "127.0.0.1", port]


@contextmanager
def storescp(folder, port, *options):
    """dcmtk as a PACS."""
    folder.mkdir(exist_ok=True)
    command = ("env", "TCP_NODELAY=1", tool("storescp"), "-od", folder, *options, port)
    with background(*command, log=folder.with_suffix(".log")):
        yield folder


def narrow_profile(file, *classes):
    """Options for a storescp that takes only some classes, and only in implicit VR."""
    contexts = "".join(
        f"PresentationContext{n} = {c}\\Implicit\n" for n, c in enumerate(classes, 1)
    )
    file.write_text(
        "[[TransferSyntaxes]]\n[Implicit]\nTransferSyntax1 = LittleEndianImplicit\n"
        f"[[PresentationContexts]]\n[Some]\n{contexts}"
        "[[Profiles]]\n[Old]\nPresentationContexts = Some\n"
    )
    return "-xf", file, "Old"


def stored(pacs, image=None, modality=None):
    """What a storescp holds, in the order of arrival: of an image's study, or of one modality."""
    study_uid = image and dcmread(image).StudyInstanceUID
    objects = map(dcmread, sorted(pacs.iterdir(), key=lambda path: path.stat().st_mtime_ns))
    return [
        one
        for one in objects
        if study_uid in (None, one.StudyInstanceUID) and modality in (None, one.Modality)
    ]


def modalities(pacs, image=None):
    return [one.Modality for one in stored(pacs, image)]


@contextmanager
def orthanc(folder, port, http=None, **more):
    """A real Orthanc; gives a function that calls its REST API."""
    folder.mkdir()
    http = http or free_port()
    settings = {
        "StorageDirectory": str(folder), "IndexDirectory": str(folder), "DicomAet": "PACS",
        "DicomPort": port, "HttpPort": http, "RemoteAccessAllowed": False, "Plugins": [],
        **more,
    }  # fmt: skip
    (folder / "orthanc.json").write_text(json.dumps(settings))

    def get(path, data=None, method=None):
        url = f"http://127.0.0.1:{http}{path}"
        data = json.dumps(data).encode() if isinstance(data, dict) else data
        with _DIRECT.open(urllib.request.Request(url, data, method=method)) as response:
            return response.read()

    command = ("env", "TCP_NODELAY=1", tool("Orthanc"), folder / "orthanc.json")
    with background(*command, log=folder / "log"):
        until(lambda: "Orthanc has started" in (folder / "log").read_text())
        yield get


class Node:
    """`dicomnode serve` on its own configuration. `extra` follows the keys of `[peers.pacs]`."""

    def __init__(self, folder, routes='pipeline = "bright"', quiet=1, gather=600, extra=""):
        self.port, self.pacs_port, self.calling = free_port(), free_port(), "SCANNER"
        self.config, self.data = folder / "ae_config.toml", folder / "data"
        self.web_port = free_port()
        self.url = f"http://127.0.0.1:{self.web_port}"
        self.log = folder / "node.log"
        self.config.write_text(
            f"[node]\nport = {self.port}\nquiet_seconds = {quiet}\ngather_seconds = {gather}\n"
            '[peers.scanner]\nae_title = "SCANNER"\nhost = "localhost"\n'
            f'[peers.pacs]\nae_title = "PACS"\nhost = "127.0.0.1"\nport = {self.pacs_port}\n'
            f'{extra}\n[[routes]]\nsend_to = ["pacs"]\n{routes}\n'
        )

    @classmethod
    def shipped(cls, folder):
        """On the shipped configuration, but for its ports."""
        node = cls(folder)
        node.calling = "STORESCU"
        shutil.copy(Path(__file__).parents[2] / "ae_config.toml", node.config)
        node.reconfigure("= 11112\n", f"= {node.port}\n")
        node.reconfigure("= 4242\n", f"= {node.pacs_port}\n")
        node.reconfigure("= 8080\n", f"= {node.web_port}\n")
        return node

    def with_console(self, keys=""):
        self.reconfigure("[node]", f"[web]\nport = {self.web_port}\n{keys}\n[node]")
        return self

    def reconfigure(self, old, new):
        text = self.config.read_text()
        assert old in text
        self.config.write_text(text.replace(old, str(new)))

    @contextmanager
    def running(self, ready=None):
        self.log.touch()
        has_console = "[web]" in self.config.read_text()
        ready = ready or ("The console is at" if has_console else "is listening")
        starts = self.log.read_text().count(ready)
        with background(
            BIN / "dicomnode", "serve", "--config", self.config, log=self.log
        ) as process:
            until(lambda: self.log.read_text().count(ready) > starts or process.poll() is not None)
            assert process.poll() is None, self.log.read_text()
            yield process

    def send(self, *paths, calling=None, options=()):
        command = storescu(self.port, calling or self.calling, "DICOMNODE", *options)
        return call(*command, *paths).returncode == 0

    def command(self, *arguments):
        return dicomnode(*arguments, "--config", self.config)

    def logged(self):
        """The log, without the console's first link, which goes to standard output."""
        lines = self.log.read_text().splitlines()
        return [json.loads(line) for line in lines if "/welcome/" not in line]

    def jobs(self, image=None):
        """All jobs, or those of an image's study."""
        study_uid = image and dcmread(image).StudyInstanceUID
        return [job for job in list_jobs(self.data) if study_uid in (None, job["study_uid"])]

    def states(self, image=None):
        return [job["state"] for job in self.jobs(image)]

    def standing(self):
        """The states, sorted, without those of jobs that a pause in sending began too early."""
        return sorted(state for state in self.states() if state != "superseded")

    def finish(self, image=None):
        """The same, once the node has nothing left to do."""
        until(lambda: nothing_left(self.data))
        return self.jobs(image)

    def bytes_arriving(self):
        """How much has come of an object that is not in the spool yet."""
        found = stats(self.data / "spool" / "incoming").values()
        return sum(one.st_size for one in found if S_ISREG(one.st_mode) and one.st_nlink == 1)

    def spooled(self):
        """A glob would raise on a folder that retention deletes meanwhile."""
        files = (Path(at, name) for at, _, names in os.walk(self.data / "spool") for name in names)
        return sorted(path for path in files if path.match("spool/*/*.dcm"))
