import pytest

from tests.support.programs import Node, free_port, storescp

ROUTES = """
pipeline = "bright"
match = { SeriesDescription = { not = ["pair*", "trio*", "review", "viewer"] }, SeriesNumber = 1 }

[[routes]]
pipeline = "bright"
match = { SeriesNumber = 20, CallingAETitle = "scanner" }
send_to = ["pacs"]

[[routes]]
pipeline = "pair"
match = { SeriesDescription = "pair after" }
send_to = ["pacs"]

[[routes]]
pipeline = "trio"
match = { SeriesDescription = "trio*" }
send_to = ["pacs"]

[[routes]]
pipeline = "bright"
match = { SeriesDescription = "review" }
review = true
send_to = ["pacs"]

[[routes]]
pipeline = "bright"
match = { SeriesDescription = "viewer" }
send_to = ["viewer"]
"""
VIEWER = """
[peers.viewer]
ae_title = "VIEWER"
host = "127.0.0.1"
port = {port}
objects = ["pictures", "pdf"]
syntaxes = ["implicit", "explicit"]
rejection_notes = false
"""


@pytest.fixture(scope="package")
def site(tmp_path_factory):
    """One warm node for the tests that don't stop it. A series' description chooses its route."""
    folder, viewer_port = tmp_path_factory.mktemp("site"), free_port()
    node = Node(folder, ROUTES, extra=VIEWER.format(port=viewer_port))
    with (
        storescp(folder / "pacs", node.pacs_port) as node.pacs,
        storescp(folder / "viewer", viewer_port) as node.viewer,
        node.running() as node.process,
    ):
        yield node
