"""Runs the product and its real peers, all on loopback."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import pytest

from dicomnode.workflow.status import list_jobs, nothing_left

BIN = Path(sys.executable).parent
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def tool(name):
    """A system program. pynetdicom's scripts of the same names are passed over."""
    found = shutil.which(
        name, path=os.pathsep.join(["/usr/bin", "/usr/sbin", "/usr/local/bin", "/opt/homebrew/bin"])
    )
    if not found:
        pytest.skip(f"{name} is not installed (Debian: dcmtk, dicom3tools, orthanc)")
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
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def until(condition, seconds=120):
    """The first true value of a condition."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return value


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


@contextmanager
def storescp(folder, port, *options):
    """dcmtk as a PACS."""
    folder.mkdir(exist_ok=True)
    with background(
        tool("storescp"), "-od", folder, *options, port, log=folder.with_suffix(".log")
    ):
        yield folder


@contextmanager
def orthanc(folder, port):
    """A real Orthanc; gives a function that reads its REST API."""
    folder.mkdir()
    http = free_port()
    settings = {
        "StorageDirectory": str(folder), "IndexDirectory": str(folder), "DicomAet": "PACS",
        "DicomPort": port, "HttpPort": http, "RemoteAccessAllowed": False, "Plugins": [],
    }  # fmt: skip
    (folder / "orthanc.json").write_text(json.dumps(settings))

    def get(path):
        with _DIRECT.open(f"http://127.0.0.1:{http}{path}") as response:
            return response.read()

    with background(tool("Orthanc"), folder / "orthanc.json", log=folder / "log"):
        until(lambda: "Orthanc has started" in (folder / "log").read_text())
        yield get


class Node:
    """`dicomnode serve` on a configuration of its own."""

    def __init__(self, folder, routes='pipeline = "bright"', quiet=1, gather=600, extra=""):
        self.port, self.pacs_port = free_port(), free_port()
        self.config, self.data, self.log = (
            folder / "ae_config.toml",
            folder / "data",
            folder / "node.log",
        )
        self.config.write_text(
            f"[node]\nport = {self.port}\nquiet_seconds = {quiet}\ngather_seconds = {gather}\n"
            '[peers.scanner]\nae_title = "SCANNER"\nhost = "localhost"\n'
            f'[peers.pacs]\nae_title = "PACS"\nhost = "127.0.0.1"\nport = {self.pacs_port}\n'
            f'{extra}\n[[routes]]\nsend_to = ["pacs"]\n{routes}\n'
        )

    @contextmanager
    def running(self):
        self.log.touch()
        starts = self.log.read_text().count("is listening")
        with background(
            BIN / "dicomnode", "serve", "--config", self.config, log=self.log
        ) as process:
            until(
                lambda: (
                    self.log.read_text().count("is listening") > starts
                    or process.poll() is not None
                )
            )
            assert process.poll() is None, self.log.read_text()
            yield process

    def send(self, *paths, calling="SCANNER", options=("-R",)):
        environment = {**os.environ, "TCP_NODELAY": "1"}
        command = [
            tool("storescu"),
            *options,
            "-aet",
            calling,
            "-aec",
            "DICOMNODE",
            "127.0.0.1",
            self.port,
        ]
        return call(*command, *paths, env=environment).returncode == 0

    def jobs(self):
        return list_jobs(self.data)

    def states(self):
        return [job["state"] for job in self.jobs()]

    def finish(self):
        """The jobs, once the node has nothing left to do."""
        until(lambda: nothing_left(self.data))
        return self.jobs()

    def spooled(self):
        return sorted((self.data / "spool").glob("*/*.dcm"))
