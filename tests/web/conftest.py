import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import dropwhile

import pytest

from tests.support.archives import running_pacs, serving
from tests.support.console import signed_in
from tests.support.programs import Node, free_port, storescp, until

ROUTES = """
pipeline = "spots"
match = { SeriesDescription = "review*" }
review = true

[[routes]]
pipeline = "spots"
match = { SeriesDescription = "plain*" }
send_to = ["pacs"]

[[routes]]
pipeline = "spots"
match = { SeriesDescription = "picky" }
send_to = ["picky"]

[[routes]]
pipeline = "unruly"
match = { SeriesDescription = "unruly" }
"""
EXTRA = """
[peers.picky]
ae_title = "PICKY"
host = "127.0.0.1"
port = {picky}

[peers.archive]
ae_title = "PACS"
host = "127.0.0.1"
port = {archive}

[webhook]
url = "http://127.0.0.1:{hook}/alerts"
"""


class Hook(BaseHTTPRequestHandler):
    """Keeps what is posted to it, but for the first post, which it turns down."""

    def do_POST(self):
        self.server.posts.append(self.rfile.read(int(self.headers["Content-Length"])).decode())
        self.send_response(503 if len(self.server.posts) == 1 else 204)
        self.end_headers()

    def log_message(self, *_):
        pass


def hook_server():
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hook)
    server.posts = []
    server.alerts = lambda: [json.loads(post) for post in server.posts[1:]]
    return server


def whole(jobs):
    """A study's jobs, without those that began on a part of it while its sender stalled."""
    return list(dropwhile(lambda job: job["reason"] == "The study's images have changed.", jobs))


class ConsoleNode(Node):
    def jobs(self, image=None):
        return whole(super().jobs(image)) if image else super().jobs()


def reaches(node, paths, *states):
    """The last job of a study, once its jobs are in these states."""
    until(lambda: node.states(paths[0]) == [*states])
    return node.jobs(paths[0])[-1]


@pytest.fixture(scope="package")
def site(tmp_path_factory):
    """One warm node with a console. A series' description chooses its route."""
    folder, hook = tmp_path_factory.mktemp("console"), hook_server()
    ports = {"picky": free_port(), "archive": free_port()}
    with serving(hook) as hook_port:
        node = ConsoleNode(folder, ROUTES, extra=EXTRA.format(hook=hook_port, **ports))
        node.with_console('max_upload_mb = 2\nnames = ["console.test"]')
        node.hook, node.ports = hook, ports
        with storescp(folder / "pacs", node.pacs_port) as node.pacs, node.running():
            yield node


@pytest.fixture(scope="package")
def archive(site, tmp_path_factory):
    with running_pacs(
        tmp_path_factory.mktemp("archive") / "orthanc", site.ports["archive"]
    ) as pacs:
        pacs.knows_node_at(site.port)
        yield pacs


@pytest.fixture(scope="package")
def operator(site):
    return signed_in(site, "operator", "operator")


@pytest.fixture(scope="package")
def reviewer(site):
    return signed_in(site, "reviewer", "reviewer")


@pytest.fixture(scope="package")
def viewer(site):
    return signed_in(site, "viewer", "viewer")
