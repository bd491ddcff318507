"""Who may see and do what."""

import re
import sqlite3
from contextlib import closing

import pytest
from fastapi.routing import iter_route_contexts

from dicomnode.config import load_config
from dicomnode.web.app import make_app
from dicomnode.web.site import Site
from tests.support.console import PASSWORD, Client, add_user, signed_in, with_token
from tests.support.scans import series, spotted
from tests.web.conftest import reaches

OPEN = {"GET /health", "GET /sign-in", "POST /sign-in"}
LINKS = {"GET /welcome/{link}", "POST /welcome/{link}"}
SEARCHES = {"POST /jobs", "POST /studies", "POST /api/jobs/search", "POST /api/studies/search"}
OWN = ("/account", "/sign-out")
DECISIONS = ("/decide", "/release", "/reject", "/drop", "/restore")
OPERATORS_PAGES = {"GET /import", "GET /audit", "GET /api/audit", "GET /users"}


@pytest.fixture(scope="module")
def held(site, operator, tmp_path_factory):
    marks = {
        "PatientName": "Zebulon^Secret",
        "PatientID": "SECRET77",
        "AccessionNumber": "SECRET88",
    }
    paths = series(tmp_path_factory.mktemp("held"), spotted(), SeriesDescription="review", **marks)
    assert site.send(*paths)
    return operator.data(f"/jobs/{reaches(site, paths, 'held')['id']}")


@pytest.fixture(scope="module")
def every_route(site, held):
    """By method and pattern, a request that names things which exist."""
    app = make_app(Site(load_config(site.config), site.config))
    values = {"job_id": held["id"], "study_id": held["study"]["id"], "index": 1, "token_id": 1}
    names = {"/api/jobs": "picture_01.png", "/users": "operator", "": "pacs"}
    routes = {}
    for route in iter_route_contexts(app.routes):
        for method in (route.methods or set()) - {"HEAD"}:
            name = next(name for start, name in names.items() if route.path.startswith(start))
            path = route.path.format(**values, name=name, link="x")
            routes[f"{method} {route.path}"] = method, path
    assert len(routes) > 60
    return routes


def ledger_of(site, held):
    """What a request could change. Other studies may still be moving."""
    queries = [
        f"SELECT * FROM jobs WHERE study_uid = '{held['study_uid']}'",
        f"SELECT * FROM studies WHERE uid = '{held['study_uid']}'",
        "SELECT count(*) FROM studies",
        "SELECT * FROM users",
        "SELECT hash FROM secrets",
        "SELECT * FROM audit WHERE actor != 'node' AND event != 'sign-in failed'",
    ]
    with closing(sqlite3.connect(site.data / "ledger.sqlite", timeout=60)) as ledger:
        return [ledger.execute(query).fetchall() for query in queries]


@pytest.mark.parametrize("headers", [{}, {"Authorization": "Bearer wrong"}, {"Cookie": "{}=wrong"}])
def test_without_signing_in_no_route_tells_or_changes_anything(site, held, every_route, headers):
    stranger, before = Client(site.url), ledger_of(site, held)
    stranger.headers.update({k: v.format(f"dicomnode-{site.web_port}") for k, v in headers.items()})
    fields = {"version": held["version"], "action": "release", "name": "new", "role": "operator"}
    for name, (method, path) in every_route.items():
        body = {"json" if path.startswith("/api/") else "data": fields} if method == "POST" else {}
        answer = stranger.request(method, path, **body)
        assert not re.search("zebulon|secret77|secret88", answer.text, re.I), name
        if name in LINKS:
            assert answer.status_code == 404
        elif name not in OPEN:
            is_sent_away = answer.headers.get("Location", "").startswith("/sign-in")
            assert answer.status_code == 401 or is_sent_away, name
    assert stranger.get("/static/%2e%2e/templates/base.html").status_code == 404
    assert ledger_of(site, held) == before


def test_each_role_is_kept_to_its_routes(every_route, viewer, reviewer):
    for name, (method, path) in every_route.items():
        if name in OPEN | LINKS or path.startswith(OWN):
            continue
        for_all = name in SEARCHES or (method == "GET" and name not in OPERATORS_PAGES)
        for client, may in ((viewer, for_all), (reviewer, for_all or path.endswith(DECISIONS))):
            answer = client.request(method, path, headers={"X-CSRF-Token": client.csrf})
            assert (answer.status_code != 403) == may, name
            assert answer.status_code == 200 or method == "POST" or not may, name


def test_no_post_passes_without_the_sessions_own_csrf_token(
    site, held, every_route, operator, viewer
):
    before = ledger_of(site, held)
    for name, (method, path) in every_route.items():
        if method == "POST" and name not in OPEN | LINKS:
            for headers in ({}, {"X-CSRF-Token": viewer.csrf}):
                assert operator.post(path, headers=headers).status_code == 403, name
    foreign = {"Origin": "http://elsewhere.test", "X-CSRF-Token": operator.csrf}
    for path in (f"/jobs/{held['id']}/withdraw", "/sign-in"):
        assert operator.post(path, headers=foreign).status_code == 403
    assert ledger_of(site, held) == before


def test_a_viewer_gets_no_file_that_awaits_review_and_looks_are_audited(
    held, viewer, reviewer, operator
):
    path = f"/api/jobs/{held['id']}/files/"
    assert viewer.get(f"{path}report.pdf").status_code == 403
    assert reviewer.get(f"{path}report.pdf").content.startswith(b"%PDF")
    assert reviewer.get(f"{path}..%2Fjob.json").status_code == 404
    trail = operator.data("/audit?actor=reviewer")["items"]
    looks = {(one["event"], one["detail"]) for one in trail if one["job"] == held["id"]}
    assert looks >= {("viewed", "the result"), ("downloaded", "report.pdf")}


def test_only_the_consoles_own_names_are_served(site, operator):
    for host, status in {
        "rebound.test": 421,
        "[": 421,
        "localhost": 200,
        "console.test": 200,
    }.items():
        assert Client(site.url).get("/sign-in", headers={"Host": host}).status_code == status
    headers = operator.get("/").headers
    assert "default-src 'none'" in headers["Content-Security-Policy"]
    assert headers["Cache-Control"] == "no-store"


def test_a_session_starts_only_on_this_site_and_its_cookie_is_guarded(site, viewer):
    fields = {"name": "viewer", "password": PASSWORD, "then": "//elsewhere.test"}
    answer = Client(site.url).post("/sign-in", data=fields, headers={"Host": "console.test"})
    assert answer.headers["Location"] == "/"
    for mark in ("__Host-", "HttpOnly", "SameSite=lax", "Secure"):
        assert mark in answer.headers["Set-Cookie"]


def test_guesses_are_limited_and_the_command_line_lets_the_user_back_in(site):
    old = signed_in(site, "forgetful", "operator")
    token, client = with_token(site, "forgetful", "viewer"), Client(site.url)
    assert [client.sign_in("forgetful", f"guess {n}") for n in range(6)] == [401] * 5 + [429]
    assert client.sign_in(" Forgetful") == 429

    link = site.command("user", "forgetful").stdout.split()[-1].removeprefix(site.url)
    assert "12 to 256" in client.form(link, password="short", again="short").text
    new = dict.fromkeys(("password", "again"), "other plain words")
    assert client.form(link, name="someone", **new).status_code == 303
    assert "forgetful" in client.get("/users").text
    assert Client(site.url).form(link, **new).status_code == 404
    assert (old.get("/").status_code, token.get("/api/jobs").status_code) == (303, 401)


def test_sessions_end_with_the_password_the_user_the_time_or_a_sign_out(site, operator):
    here, there = signed_in(site, "mortal", "reviewer"), Client(site.url)
    assert there.sign_in("mortal") == 303
    new = dict.fromkeys(("password", "again"), "other plain words")
    assert here.form("/account/password", old="wrong", **new).status_code == 400
    assert here.form("/account/password", old=PASSWORD, **new).status_code == 303
    assert there.get("/api/jobs").status_code == 401

    def expire():
        with closing(sqlite3.connect(site.data / "ledger.sqlite", timeout=60)) as ledger, ledger:
            ledger.execute("UPDATE secrets SET expires_at = created_at WHERE user_name = 'mortal'")

    ends = (lambda: there.form("/sign-out"), expire, lambda: operator.form("/users/mortal/remove"))
    for end in ends:
        assert there.sign_in("mortal", new["password"]) == 303
        cookies = there.cookies.get_dict()
        assert there.get("/api/jobs").status_code == 200
        end()
        assert Client(site.url).get("/api/jobs", cookies=cookies).status_code == 401


def test_a_token_is_shown_once_stored_as_a_hash_and_bound_by_its_owners_role(site, held, operator):
    owner, script = signed_in(site, "scripter", "reviewer"), Client(site.url)
    assert owner.form("/account/tokens", title="x", role="operator", days=1).status_code == 400
    shown = owner.form("/account/tokens", title="nightly", role="reviewer", days=1).text
    token = re.search(r'class="secret">([\w-]+)<', shown)[1]
    script.headers["Authorization"] = f"Bearer {token}"
    assert token not in owner.get("/account").text
    with closing(sqlite3.connect(site.data / "ledger.sqlite", timeout=60)) as ledger:
        written = "".join(ledger.iterdump())
    assert [text in written for text in ("nightly", token, PASSWORD)] == [True, False, False]
    assert script.get("/account").status_code == 303

    stale = {"url": f"/api/jobs/{held['id']}/release", "json": {"version": "old"}}
    assert script.post(**stale).status_code == 409
    assert script.get(f"/api/jobs/{held['id']}").ok
    last = operator.data("/audit?actor=scripter")["items"][0]
    assert (last["event"], last["actor"].startswith("scripter (token ")) == ("viewed", True)
    operator.form("/users/scripter/role", role="viewer")
    assert script.post(**stale).status_code == 403
    owner.form(re.search(r"/account/tokens/\d+/revoke", shown)[0])
    assert script.get("/api/jobs").status_code == 401


def test_an_operator_adds_a_user_once(site, operator):
    add_user(site, "taken", "viewer")
    for name in ("Taken", "node", "a b"):
        assert operator.form("/users", name=name, role="operator").status_code == 400
    link = re.search(r"/welcome/[\w-]+", operator.form("/users", name="new", role="viewer").text)[0]
    client = Client(site.url)
    assert client.sign_in("new", "") == 401
    client.form(link, password=PASSWORD, again=PASSWORD)
    assert (client.get("/jobs").status_code, client.get("/users").status_code) == (200, 403)


def test_a_long_body_is_refused_whether_or_not_it_says_so(site):
    body = b"name=" + b"x" * 2**18
    for data in (body, iter([body])):
        form = {"Content-Type": "application/x-www-form-urlencoded"}
        assert Client(site.url).post("/sign-in", data=data, headers=form).status_code == 413
