"""The console in Chromium."""

import pytest
from playwright.sync_api import expect
from pydicom import uid

from tests.support.console import PASSWORD, TABLET, chromium, tab
from tests.support.programs import modalities, narrow_profile, stored, storescp, until
from tests.support.scans import seg_points, series, spotted
from tests.web.conftest import reaches

MARKUP = "<img src=x onerror=alert(1)>'\"$x^{{7*7}}</td>"
GREY_AT = """([row, column]) => {
    const canvas = document.querySelector("canvas");
    const scale = canvas.height / (20 * 1.5);
    const x = (canvas.width - 26 * scale) / 2 + column * scale;
    return [...canvas.getContext("2d").getImageData(x, row * 1.5 * scale, 1, 1).data].slice(0, 3);
}"""
IS_BLUE_AROUND = """([row, column]) => {
    const canvas = document.querySelector("canvas");
    const scale = canvas.height / (20 * 1.5);
    const [x, y] = [(canvas.width - 26 * scale) / 2 + column * scale, row * 1.5 * scale];
    return [x - 20, x].every((left) => {
        const { data } = canvas.getContext("2d").getImageData(left, y - 2, 20, 4);
        return data.some((red, n) => n % 4 === 0 && data[n + 2] > red + 100);
    });
}"""
expect.set_options(timeout=120_000)


@pytest.fixture(scope="module")
def page(site, operator):
    """Signed in, by keyboard."""
    with chromium() as browser:
        page = tab(browser, site)
        page.goto("/jobs")
        expect(page.get_by_label("Name")).to_be_focused()
        page.keyboard.type("Operator")
        page.keyboard.press("Tab")
        page.keyboard.type(f"{PASSWORD}\n")
        page.wait_for_url("/jobs")
        yield page
        assert page.complaints == []


def press(page, control, key="Enter"):
    """Reach a control by Tab alone, and use it."""
    expect(control).to_be_visible()
    page.wait_for_load_state()
    until(
        lambda: page.keyboard.press("Tab") or control.and_(page.locator(":focus")).count(), pause=0
    )
    page.keyboard.press(key)


def test_a_study_is_followed_by_keyboard_from_arrival_to_release(site, page, tmp_path):
    page.goto("/studies")
    expect(page.get_by_role("searchbox")).to_be_focused()
    page.keyboard.type("muller anna\n")
    expect(page.get_by_text("No such study has reached this node.")).to_be_visible()
    assert "muller" not in page.url.lower()

    paths = series(tmp_path, spotted(), SeriesDescription="review", PatientName="Müller^Anna")
    assert site.send(*paths)
    first = reaches(site, paths, "held")
    row = page.get_by_role("row").filter(has_text="Müller, Anna").filter(has_text="held")
    press(page, row.get_by_role("link", name="spots"))
    expect(page.locator(".timeline .done b")).to_have_text(
        ["Received", "Routed", "Run", "Complete"]
    )
    expect(page.get_by_text("Taken as 'scan'.")).to_be_visible()
    press(page, page.get_by_role("link", name="Review the result"))

    position = page.locator("#position")
    expect(position).to_have_text("Slice 11 of 12 · image 11")
    expect(page.locator("#finding-1")).to_contain_text("0.94 mL")
    for number, row, column in ((2, 2.5, 3.5), (6, 17.5, 20.5)):  # a lone point, then its skin mark
        press(page, page.get_by_role("button", name="Show Liver"))
        expect(position).to_have_text(f"Slice {number} of 12 · image {number}")
        assert page.evaluate(IS_BLUE_AROUND, [row, column])
    press(page, page.get_by_role("button", name="Show Spot 2"))
    expect(position).to_have_text("Slice 8 of 12 · image 8")
    assert page.evaluate(GREY_AT, [14, 4.5]) == [255, 255, 255]
    assert page.evaluate(GREY_AT, [13, 2]) == [255, 200, 60]
    page.get_by_label("Level").fill("700")
    assert page.evaluate(GREY_AT, [14, 4.5]) == pytest.approx([127.5] * 3, abs=1)
    press(page, page.locator("canvas"), "ArrowDown")
    expect(position).to_have_text("Slice 7 of 12 · image 7")
    page.keyboard.press("o")
    assert len(set(page.evaluate(GREY_AT, [13, 2]))) == 1

    press(page, page.get_by_label("Spot 2 is false"), "Space")
    expect(page.get_by_role("button", name="Release")).to_be_hidden()
    press(page, page.get_by_role("button", name="Drop ticked findings"))
    expect(page.get_by_text("Dropped as false: Spot 2 by operator.")).to_be_visible()
    expect(page.locator("#finding-1")).to_contain_text("0.76 mL")
    assert modalities(site.pacs, paths[0]) == []
    press(page, page.get_by_role("button", name="Release"))
    expect(page.locator("h1 .state")).to_have_text("delivered")
    expect(page.locator(".timeline .done b").last).to_have_text("Delivered")

    assert reaches(site, paths, "superseded", "delivered")["id"] > first["id"]
    (seg,) = stored(site.pacs, paths[0], "SEG")
    assert [len(points) for points in seg_points(seg.filename).values()] == [12, 240]


def test_a_failed_delivery_is_seen_on_the_overview_and_retried(site, page, tmp_path):
    paths = series(tmp_path / "in", spotted(), SeriesDescription="picky", PatientID="PICKY1")
    page.goto("/")
    narrow = narrow_profile(tmp_path / "profile", uid.SecondaryCaptureImageStorage)
    with storescp(tmp_path / "picky", site.ports["picky"], *narrow):
        assert site.send(*paths)
        job = reaches(site, paths, "failed")
    page.locator("#waiting").get_by_role("link", name=f"Job {job['id']}", exact=True).click()
    expect(
        page.locator(".notice.bad", has_text="picky does not accept Segmentation")
    ).to_be_visible()
    with storescp(tmp_path / "picky", site.ports["picky"]) as picky:
        page.get_by_role("button", name="Retry").click()
        expect(page.locator("h1 .state")).to_have_text("delivered")
    assert sorted(modalities(picky)) == ["DOC", "OT", "SEG", "SR"]


def test_markup_stays_text_and_every_page_fits_a_tablet(site, page, operator, archive, tmp_path):
    texts = dict.fromkeys(("PatientName", "PatientID", "StudyDescription"), MARKUP)
    texts |= {"SeriesDescription": f"review {MARKUP}", "AccessionNumber": "<i>A</i>"}
    paths = series(tmp_path, spotted(), **texts)
    archive.add(paths[:1])
    assert site.send(*paths)
    job = operator.data(f"/jobs/{reaches(site, paths, 'held')['id']}")
    page.set_viewport_size(TABLET)

    def check(has_patient=True):
        if has_patient:
            expect(page.locator("main")).to_contain_text("<img src=x onerror=alert(1)>'\"$x")
            expect(page.locator("main")).to_contain_text("{{7*7}}</td>")
        page.wait_for_load_state()
        assert page.locator("img[src=x], [onerror], i").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), page.url
        unnamed = page.locator(
            ":is(input, select, textarea):not([type=hidden], [aria-label], label *)"
        )
        assert unnamed.count() == 0, page.url

    own = f"/jobs/{job['id']}", f"/jobs/{job['id']}/result", f"/studies/{job['study']['id']}"
    for path in ("/", "/studies", "/jobs", "/audit?actor=SCANNER", *own):
        page.goto(path)
        check()
    for path in ("/export", "/users", "/account", "/api", "/jobs/999999"):
        page.goto(path)
        check(has_patient=False)
    page.goto("/routes")
    page.get_by_role("searchbox").fill(MARKUP)
    page.get_by_role("button", name="Try").click()
    check()
    page.goto("/import")
    page.get_by_label("Peer").select_option("archive")
    page.get_by_label("Accession number").fill("<i>A</i>")
    page.get_by_role("button", name="Search").click()
    check()
