"""The console's process, HTTPS, and a configuration that changes while the node runs."""

import json
import re
import shutil
import socket
from contextlib import closing, suppress

import psutil
import pytest
from pydicom import dcmread, uid
from pynetdicom import AE

from dicomnode.config import load_config
from dicomnode.web.monitoring import health
from dicomnode.web.site import Site
from dicomnode.workflow.disk import only_node_in
from tests.support.archives import Certificates, serving
from tests.support.console import PASSWORD, Client, signed_in
from tests.support.programs import Node, echo, free_port, has_ended, modalities, storescp, until
from tests.support.scans import series, spotted
from tests.web.conftest import ConsoleNode, hook_server, reaches
from tests.web.test_studies import jobs_of, study_id

NEW = """
[[routes]]
pipeline = "spots"
match.SeriesDescription = "new"
send_to = ["second"]

[peers.second]
ae_title = "SECOND"
host = "127.0.0.1"
port = {port}

[webhook]
url = "http://127.0.0.1:{hook}"
peer_down_seconds = 0

[retention]
min_free_gb = 1e9
"""


def console_of(process, port):
    for child in psutil.Process(process.pid).children():
        with suppress(psutil.Error):
            if any(one.laddr.port == port for one in child.net_connections("tcp")):
                return child
    return None


def test_a_changed_file_is_taken_up_in_mid_transfer_and_a_wrong_one_is_not(tmp_path):
    old_route = 'pipeline = "spots"\nmatch.SeriesDescription = "old"'
    node = ConsoleNode(tmp_path, old_route).with_console()
    port, hook, sound = free_port(), hook_server(), node.config.read_text()
    missed, paths = (
        series(tmp_path / n, spotted(), SeriesDescription="new", PatientID=n)
        for n in ("missed", "sent")
    )
    sender = AE("SCANNER")
    sender.add_requested_context(uid.CTImageStorage, uid.ExplicitVRLittleEndian)
    sender.network_timeout = sender.dimse_timeout = sender.acse_timeout = 300

    def save(text):
        """As an editor does, whole or not at all."""
        (tmp_path / "saved").write_text(text)
        (tmp_path / "saved").replace(node.config)

    with serving(hook) as hook_port, storescp(tmp_path / "second", port) as second, node.running():
        operator = signed_in(node, "operator", "operator")
        assert node.send(*missed)
        jobs_of(operator, study_id(operator, "missed"))
        association = sender.associate("127.0.0.1", node.port, ae_title="DICOMNODE")
        statuses = [association.send_c_store(dcmread(path)).Status for path in paths[:6]]
        for old, new, why in (
            ("send_to", "sendto", "Did you mean send_to?"),
            ('"spots"', '"nothing"', "No pipeline is called"),
            (f"port = {node.port}", f"port = {port}", "Restart the node to change node.port"),
        ):
            save(sound.replace(old, new))
            until(lambda why=why: why in (operator.data("/routes")["problem"] or ""))
            assert [route["pipeline"] for route in operator.data("/routes")["items"]] == ["spots"]
        assert (echo(node.port), echo(node.port, "SECOND")) == (True, False)

        save(sound + NEW.format(port=port, hook=hook_port))
        until(lambda: len(operator.data("/routes")["items"]) == 2)
        statuses += [association.send_c_store(dcmread(path)).Status for path in paths[6:]]
        association.release()
        assert (statuses, echo(node.port, "SECOND")) == ([0] * 12, True)
        until(lambda: node.states(paths[0])[-1:] == ["delivered"])
        assert node.jobs(missed[0]) == []
        number = study_id(operator, "missed")
        run = {"series_uid": dcmread(missed[0]).SeriesInstanceUID, "pipeline": "bright"}
        operator.data(f"/studies/{number}/run", run)
        jobs_of(operator, number, "held")  # and none of the new route
        operator.form(f"/studies/{number}/route")
        reaches(node, missed, "held", "delivered")
        assert modalities(second).count("SEG") == 2

        wanted = {("peer_down", "pacs"), ("disk_low", None)}
        until(lambda: wanted <= {(alert["event"], alert["peer"]) for alert in hook.alerts()})
        peers = {peer["name"]: peer["answers"] for peer in operator.data("/overview")["peers"]}
        assert (peers["scanner"], peers["pacs"]) == (None, False)
    assert len({alert["id"] for alert in hook.alerts() if alert["peer"] == "pacs"}) == 1


def test_a_taken_port_the_first_link_https_and_a_process_that_returns_and_dies(tmp_path):
    certificates = Certificates(tmp_path)
    node = Node(tmp_path).with_console('certificate = "node.pem"\nkey = "node.key"')
    other = socket.create_server(("127.0.0.1", node.web_port))
    assert "FIX console: The console can't listen" in node.command("check").stdout
    with other, node.running(ready="The console can't listen") as process:
        assert node.send(*series(tmp_path / "in")[:1])
        assert "/welcome/" not in node.log.read_text()
        other.close()
        link = until(lambda: re.search(r"(https://\S+)(/welcome/\S+)\n", node.log.read_text()))
        client = Client(link[1])
        client.verify = str(certificates.ca)
        answer = client.form(link[2], name="first", password=PASSWORD, again=PASSWORD)
        assert "Secure" in answer.headers["Set-Cookie"]
        console = console_of(process, node.web_port)
        assert console.nice() > psutil.Process(process.pid).nice() or console.nice() == 19
        for one in (console, psutil.Process(process.pid)):
            assert not any("libtorch" in part.path for part in one.memory_maps())
        console.kill()
        until(lambda: has_ended(console))
        assert client.get("/users").status_code == 200
        console = console_of(process, node.web_port)
        process.kill()
    until(lambda: has_ended(console))


@pytest.mark.parametrize(
    ("free", "code", "status"), [(2**30, 200, "ok"), (2**20, 503, "disk full")]
)
def test_health_says_whether_images_can_be_taken(tmp_path, monkeypatch, free, code, status):
    node = Node(tmp_path).with_console()
    usage = shutil.disk_usage(tmp_path)._replace(total=2**40, free=free)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    site = Site(load_config(node.config), node.config)
    with closing(site.ledger):
        with only_node_in(node.data, node.config):
            site.ledger.migrate()
            answers = [health(site)]
        answers.append(health(site))
    said = [(one.status_code, json.loads(one.body)["status"]) for one in answers]
    assert said == [(code, status), (503, "stopped")]
