"""The page's jobs, in a real browser."""

import shutil
from contextlib import ExitStack

import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

from bioacoustic.data.results.verdicts import LOG, TABLE, add_verdicts, read_verdicts
from bioacoustic.reviewing.jobs import Job
from bioacoustic.reviewing.review import review

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if not path:
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def open_page(browser, survey):
    faults = []
    with ExitStack() as stack:

        def opened():
            server = review(survey.root, browser=False, wait=False)
            stack.callback(server.stop)
            page = stack.enter_context(browser.new_page(viewport={"width": 1366, "height": 768}))
            page.on("pageerror", faults.append)
            page.on(
                "request",
                lambda request: server.url.rsplit("/", 2)[0] in request.url or faults.append(request),
            )
            page.goto(server.url)
            return page

        yield opened
    assert not faults


def press(page, keys):
    expect(page.locator("#plot img")).to_be_visible()
    for key in keys:
        page.keyboard.press(key)


def drag(page, start, end):
    """Between two points of the large plot, as shares of its width and height."""
    frame = page.locator("#plot .marks").bounding_box()
    for (x, y), action in ((start, page.mouse.down), (end, page.mouse.up)):
        page.mouse.move(frame["x"] + x * frame["width"], frame["y"] + y * frame["height"])
        action()


def test_keys_give_verdicts_and_boxes_are_dragged(survey, open_page):
    best = survey.detections().nlargest(13, "score")["start"].tolist()
    page = open_page()
    # The view is 1.92 s and 350 to 1375 Hz, so the box's left edge is at 0.396.
    press(page, " ")
    expect(page.locator("#plot .playhead")).to_be_visible()
    drag(page, (0.396, 0.45), (0.448, 0.45))
    drag(page, (0.1, 0.2), (0.2, 0.4))
    expect(page.locator("#plot .box.other.yes")).to_have_count(1)
    press(page, "ynuyz")
    expect(page.locator(".tile.current")).to_have_count(1)
    expect(page.locator("#tally")).to_have_text("2 yes · 1 no · 1 unsure")
    expect(page.locator(".tile").nth(3)).to_contain_class("current")
    press(page, "c")
    expect(page.locator("#class-list button")).to_have_text(["1 owl"])
    page.keyboard.type("<b>frog</b>\n")
    expect(page.locator(".tile").nth(3)).to_contain_text("→ <b>frog</b>")
    expect(page.locator("#label option")).to_have_text(["owl (60)", "<b>frog</b> (0)"])
    press(page, ["2", "Shift+N"])
    expect(page.locator("#progress")).to_have_text("12 of 60 checked")
    expect(page.locator(".tile").first).to_contain_class("current")

    verdicts = read_verdicts(survey.root)
    drawn, first = verdicts.iloc[0], verdicts.iloc[1]
    assert drawn["chosen"] == "drawn" and drawn["end"] - drawn["start"] == pytest.approx(0.192, abs=0.01)
    assert (first["start"], first["call_start"]) == pytest.approx((best[0], best[0] + 0.1), abs=0.01)
    own = verdicts.query("chosen == 'best'")
    assert (
        own["start"].tolist() == best[:12] and own["verdict"].tolist() == ["yes", "no", "unsure"] + ["no"] * 9
    )
    assert verdicts.query("label != 'owl'")["start"].tolist() == best[3:5]


def test_a_random_sample_gives_precision_and_the_page_reopens_there(survey, open_page):
    page = open_page()
    press(page, "p")
    expect(page.locator("#no-estimate")).to_contain_text("needs 20")
    page.click("#go-random")
    expect(page.locator("#progress")).to_contain_text("0 in the sample")
    expect(page.locator(".tile b")).to_have_text([""] * 12)
    assert "score" not in page.inner_text("#facts")
    press(page, ["Shift+N", "Shift+N"])
    expect(page.locator("#progress")).to_contain_text("24 in the sample")
    page.reload()
    expect(page.locator("#progress")).to_contain_text("24 in the sample")
    press(page, "p")
    expect(page.locator("#at")).to_contain_text("0.00 (0.00–0.")
    expect(page.locator("#methods")).to_contain_text("sample of 24")


def test_a_history_is_filled_and_a_failed_write_is_not_shown_as_taken(survey, open_page):
    page = open_page()
    page.click("text=Histories")
    expect(page.locator(".tile")).to_have_count(9)
    (survey.root / LOG).with_suffix(".lock").mkdir()
    press(page, "y")
    expect(page.locator("#error")).to_contain_text("Not saved")
    expect(page.locator(".tile.yes, .tile.saving")).to_have_count(0)
    (survey.root / LOG).with_suffix(".lock").rmdir()
    expect(page.locator(".tile")).to_have_count(9)
    press(page, "nyyy")
    expect(page.locator("#empty")).to_contain_text("The history is filled")
    sites = pd.read_csv(survey.root / TABLE)["file"].str.extract(r"(north|south|west)\W+dawn")[0]
    assert sites.tolist() == ["north", "north", "south", "west"]


def test_results_appear_when_written_and_a_buttons_error_is_shown(survey, open_page, monkeypatch):
    # `cache` with a wrong option fails as a fit would, but without waiting for torch.
    started = []
    monkeypatch.setattr(
        "bioacoustic.reviewing.jobs.Job",
        lambda name, words, folder: started.append(words) or Job(name, ["cache", "-x"], folder),
    )
    survey.write(survey.detections()[:0])
    page = open_page()
    expect(page.locator("#empty")).to_contain_text("No detections")
    add_verdicts(survey.root, survey.verdicts(survey.detections()[:2]))
    survey.write(survey.detections(), kind="search", again=["search"])
    expect(page.locator("#progress")).to_have_text("2 of 60 checked")
    page.click("#fit")
    expect(page.locator("#job")).to_contain_text("The fit failed")
    expect(page.locator("#job-output")).to_contain_text("No such option")
    page.keyboard.press("Escape")
    page.click("#search")
    expect(page.locator("#job-chip")).to_contain_text("Ranking")
    assert started == [["fit", "detector", "data.path=."], ["search", "--out", str(survey.root)]]
