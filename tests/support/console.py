"""A node's console as its users reach it: by a real browser, by plain forms and by the API."""

import re
from contextlib import closing, contextmanager

import requests

from dicomnode.workflow import accounts, credentials
from dicomnode.workflow.ledger import Ledger
from tests.support.programs import tool

PASSWORD = "four plain words here"
LAPTOP, TABLET = {"width": 1366, "height": 768}, {"width": 768, "height": 1024}


class Client(requests.Session):
    """Takes paths, follows no redirection, and signs its forms."""

    def __init__(self, url):
        super().__init__()
        self.url, self.trust_env, self.csrf = url, False, None

    def request(self, method, url, **options):
        options = {"timeout": 180, **options, "allow_redirects": False}
        with self:  # a kept connection might be closed by the server just as it is used again
            return super().request(method, self.url + url, **options)

    def form(self, path, **fields):
        return self.post(path, data={"csrf": self.csrf, **fields})

    def sign_in(self, name, password=PASSWORD):
        answer = self.form("/sign-in", name=name, password=password)
        if answer.status_code == 303:
            self.csrf = re.search(r'name="csrf" value="(\w+)"', self.get("/export").text)[1]
        return answer.status_code

    def data(self, path, body=None):
        """What the API answers to a GET, or with a body to a POST."""
        headers = {"X-CSRF-Token": self.csrf}
        method = "GET" if body is None else "POST"
        answer = self.request(method, f"/api{path}", json=body, headers=headers)
        assert answer.ok, answer.text
        return answer.json()


def add_user(node, name, role):
    with closing(Ledger(node.data)) as ledger:
        link = accounts.invite(ledger, name, role, "tests").removeprefix(accounts.WELCOME)
        accounts.accept(ledger, link, name, PASSWORD)


def signed_in(node, name, role):
    """A new user's client."""
    add_user(node, name, role)
    client = Client(node.url)
    assert client.sign_in(name) == 303
    return client


def with_token(node, name, role):
    """A client that acts as an existing user, by an API token."""
    client = Client(node.url)
    with closing(Ledger(node.data)) as ledger:
        token = credentials.make_token(ledger, credentials.Caller(name, role, name), "x", role, 1)
    client.headers["Authorization"] = f"Bearer {token}"
    return client


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    program = tool("chromium")
    with (
        sync_playwright() as playwright,
        closing(playwright.chromium.launch(executable_path=program, timeout=180_000)) as browser,
    ):
        yield browser


def tab(browser, node, size=LAPTOP):
    """A page with no session. `complaints` gets script errors, and what the CSP has blocked."""
    page = browser.new_page(base_url=node.url, viewport=size)
    page.set_default_timeout(120_000)
    page.complaints = []
    page.on("pageerror", lambda error: page.complaints.append(str(error)))
    page.on("console", lambda m: "Security Policy" in m.text and page.complaints.append(m.text))
    page.on("dialog", lambda dialog: dialog.accept())
    return page
