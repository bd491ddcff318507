"""DICOMweb's secrets and refusals. A small server plays what Orthanc can't be asked to."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from dicomnode.config import WebPeer
from dicomnode.network.entity import Entity
from dicomnode.network.remotes import deliver
from dicomnode.network.sender import Answer
from tests.support.archives import running_pacs, serving
from tests.support.scans import series

FAILED = {"00081198": {"vr": "SQ", "Value": [{"00081197": {"vr": "US", "Value": [0xA700]}}]}}


def answers(paths, files=None, **keys):
    return list(deliver(Entity("DICOMNODE", files), WebPeer(**keys), paths))


@contextmanager
def answering(status, body="", **headers):
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            seen.append(self.headers["Authorization"])
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(status)
            for pair in {"Content-Type": "application/dicom+json", **headers}.items():
                self.send_header(*pair)
            self.end_headers()
            self.wfile.write(body.encode())

    with serving(ThreadingHTTPServer(("127.0.0.1", 0), Handler)) as port:
        yield f"http://127.0.0.1:{port}", seen


def test_orthanc_takes_a_password_from_a_file_and_a_wrong_one_loses_nothing(tmp_path):
    users = {"AuthenticationEnabled": True, "RegisteredUsers": {"node": "sésame"}}
    paths, file = series(tmp_path / "in")[:2], tmp_path / "password"
    with running_pacs(tmp_path / "orthanc", **users) as pacs:
        keys = {"url": pacs.url, "username": "node", "secret_file": file}
        file.write_text("wrong")
        assert answers(paths, **keys) == [Answer("away", "answered HTTP 401 (Unauthorized)")]
        file.write_text("sésame\r\n", "utf-8-sig")
        assert answers(paths, **keys) == [Answer("stored")] * 2


def test_https_needs_a_certificate_that_the_server_trusts(tmp_path, secure_pacs, certificates):
    paths, keys = series(tmp_path)[:1], {"url": secure_pacs.url, "tls": True}
    assert answers(paths, certificates.tls(), **keys) == [Answer("stored")]
    assert answers(paths, certificates.tls("stranger"), **keys)[0].verdict == "away"
    assert "not trusted" in answers(paths, url=secure_pacs.url)[0].note


@pytest.mark.parametrize(
    ("status", "body", "verdict", "note"),
    [
        (200, "", "away", "does not confirm"),
        (200, "<html>Sign in</html>", "away", "not DICOMweb"),
        (202, json.dumps(FAILED), "later", "0xA700"),
        (307, "", "away", "redirects"),
        (409, "", "never", "HTTP 409"),
        (503, "", "away", "HTTP 503"),
    ],
)
def test_only_a_receipt_counts_as_stored(tmp_path, monkeypatch, status, body, verdict, note):
    monkeypatch.setenv("PACS_TOKEN", "abc")
    with answering(status, body, Location="/elsewhere") as (url, seen):
        (answer,) = answers(series(tmp_path)[:1], url=url, secret_env="PACS_TOKEN")
    assert (answer.verdict, note in answer.note, seen) == (verdict, True, ["Bearer abc"])


def test_a_stop_does_not_wait_for_a_server_that_has_stalled(tmp_path):
    entity = Entity("DICOMNODE")
    with socket.create_server(("127.0.0.1", 0)) as mute, ThreadPoolExecutor() as pool:
        peer = WebPeer(url=f"http://127.0.0.1:{mute.getsockname()[1]}")
        sending = pool.submit(list, deliver(entity, peer, series(tmp_path)[:1]))
        with mute.accept()[0] as connection:
            assert connection.recv(4) == b"POST"
            entity.close()
            assert sending.result(timeout=30) == [Answer("away", "does not answer")]
