import json
import socket

from tests.support.programs import Node, echo, free_port, narrow_profile, orthanc, storescp, until


def test_the_shipped_configuration_passes_with_orthanc_and_nothing_is_stored(tmp_path):
    node = Node.shipped(tmp_path)
    with orthanc(tmp_path / "orthanc", node.pacs_port) as get:
        done = node.command("check")
        assert json.loads(get("/instances")) == []
    assert done.returncode == 0, done.stdout
    assert "ok  pipeline liver_lesions: Its models load: " in done.stdout
    assert "accepts seg, sr, maps, pictures, pdf, and rejection notes." in done.stdout
    assert not node.data.exists()


def test_every_fault_is_named_with_its_fix_in_one_run(tmp_path):
    away = f'[peers.away]\nae_title = "AWAY"\nhost = "127.0.0.1"\nport = {free_port()}'
    node = Node(tmp_path, 'pipeline = "broken"', extra=away)
    node.data.write_text("a file")
    old = narrow_profile(tmp_path / "cfg", "VerificationSOPClass", "SecondaryCaptureImageStorage")
    with (
        storescp(tmp_path / "pacs", node.pacs_port, *old),
        socket.create_server(("127.0.0.1", node.port)),
    ):
        until(lambda: echo(node.pacs_port))
        done = node.command("check", "--json")
    faults = {one["subject"]: one["detail"] for one in json.loads(done.stdout) if not one["ok"]}
    fixes = {
        "configuration": "routes[1].pipeline",
        "data folder": "Change node.data_dir",
        "port": "Stop what is using it",
        "pipeline broken": "Reinstall it",
        "peer pacs": "does not accept seg, sr, maps, pdf. Enable Segmentation Storage",
        "peer away": "does not answer. Check that it runs",
    }
    assert (done.returncode, faults.keys()) == (2, fixes.keys())
    assert all(fix in faults[subject] for subject, fix in fixes.items())
