"""report.html, opened from disk in headless Chromium."""

import base64
import re
import shutil
import zlib

import pytest
from playwright.sync_api import expect, sync_playwright
from support.exports import TRACES, recorded
from support.machine import run
from support.reports import waiting

import gapline
from gapline.app.report import write_report
from gapline.base.units import duration
from gapline.render.html import html_page
from gapline.report.explorer.build import explorer
from gapline.report.trace_report import trace_report

pytestmark = pytest.mark.browser

MARKUP = "</script><img src=x onerror=alert(1)>\"'&amp;<!--"
OFFLINE = ("background-networking", "component-update", "sync", "quic", "gpu")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        flags = [f"--disable-{each}" for each in OFFLINE]
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)


@pytest.fixture
def opened(browser):
    """Opens a folder's page. The test fails if that logs anything, or asks for anything."""
    page, faults = browser.new_page(viewport={"width": 1366, "height": 768}), []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda fault: faults.append(str(fault)))
    page.on("request", lambda request: request.is_navigation_request() or faults.append(request.url))

    def open_page(folder):
        page.goto((folder / "report.html").as_uri())
        if page.locator("#recording").count():
            page.wait_for_selector("#recording[data-shown]")
        return page

    yield open_page
    page.close()
    assert faults == []


@pytest.fixture(scope="module")
def steps(tmp_path_factory):
    """A trace from `gapline run --steps`, its report and their folder."""
    folder, trace = tmp_path_factory.mktemp("steps"), recorded("masked-steps")
    (folder / "masked_loss.py").write_text("".join(f"    statement_{number}()\n" for number in range(1, 40)))
    return trace, write_report(trace, folder, source=folder), folder


def shown(page):
    page.evaluate("new Promise(drawn => requestAnimationFrame(() => requestAnimationFrame(drawn)))")
    return [float(time) for time in page.get_attribute("#recording", "data-shown").split(",")]


def point(page, track, time_ns):
    """Where a time lies on the screen, in a track's first row."""
    start, end = shown(page)
    canvas = page.locator("#recording canvas").first.bounding_box()
    label = page.locator("#recording .labels div", has_text=track).first.bounding_box()
    return canvas["x"] + canvas["width"] * (time_ns - start) / (end - start), label["y"] + 10


def pixel(page, x, y):
    read = """(canvas, [x, y]) => {
        const box = canvas.getBoundingClientRect();
        const copy = new OffscreenCanvas(1, 1).getContext("2d");
        copy.drawImage(canvas, Math.round(box.x - x), Math.round(box.y - y));
        return [...copy.getImageData(0, 0, 1, 1).data];
    }"""
    shown(page)
    return bytes(page.locator("#recording canvas").first.evaluate(read, [x, y])).hex()


def colour(page, kind):
    return page.evaluate(f"getComputedStyle(document.body).getPropertyValue('--{kind}')")[1:] + "ff"


def longest_shown(page, table):
    start, end = shown(page)
    row = table[(table["start_ns"] > start) & (table["end_ns"] < end)].nlargest(1, "duration_ns").iloc[0]
    return row, (row["start_ns"] + row["end_ns"]) / 2


def test_the_first_screen_has_the_step_and_each_finding_with_its_line_fix_and_saving(opened, steps):
    _, report, folder = steps
    page = opened(folder)
    expect(page.locator(".bar b").first).to_have_text(duration(report.step.step_ns))
    assert len(report.findings) == 2
    for card, finding in zip(page.locator(".finding").all(), report.findings, strict=True):
        expect(card).to_be_in_viewport(ratio=1)
        for words in (finding.location, finding.lines[0].text, str(finding.fix), finding.amount):
            expect(card).to_contain_text(words)


def test_hovering_gives_the_line_and_frames_and_a_click_joins_a_kernel_to_its_launch(opened, steps):
    trace, _, folder = steps
    page = opened(folder)
    page.get_by_role("link", name="Timeline").click()
    kernel, middle = longest_shown(page, trace.kernels)
    x, y = point(page, "stream", middle)
    assert pixel(page, x, y) == colour(page, "kernel")
    page.mouse.move(x, y)
    for words in ("gemm", duration(kernel["duration_ns"]), "masked_loss.py:14", "statement_14()", "Linear.forward"):
        expect(page.locator("#recording .tooltip")).to_contain_text(words)
    page.mouse.click(x, y)
    launch = trace.calls.iloc[kernel["call"]]
    expect(page.locator(".selection .event").last).to_contain_text(
        re.compile(f"{launch['name']}.*{launch['start_ns'] / 1e9:.6f} s")
    )
    page.get_by_role("button", name="Zoom to it").click()
    assert shown(page)[0] < launch["start_ns"] < kernel["end_ns"] < shown(page)[1] < launch["start_ns"] + 2e6
    page.mouse.click(
        *point(
            page,
            "calls" if launch["tid"] == launch["pid"] else f"{launch['tid']} calls",
            launch["start_ns"] + launch["duration_ns"] / 2,
        )
    )
    expect(page.locator(".selection .event").last).to_contain_text(f"{kernel['start_ns'] / 1e9:.6f} s")


def test_gaps_have_the_colours_of_their_causes_in_light_and_dark(opened, steps):
    trace, _, folder = steps
    page, backgrounds = opened(folder), set()
    page.get_by_role("link", name="Timeline").click()
    for scheme in ("dark", "light"):
        page.emulate_media(color_scheme=scheme)
        for cause in ("host", "launch"):
            _, middle = longest_shown(page, trace.gaps[trace.gaps["cause"] == cause])
            x, y = point(page, "idle", middle)
            assert pixel(page, x, y + 7) == colour(page, f"idle-{cause}")
        backgrounds.add(colour(page, "page"))
    assert len(backgrounds) == 2


def test_the_mouse_and_the_keys_pan_and_zoom(opened, steps):
    page = opened(steps[2])
    page.locator("#recording").focus()
    start, end = first = shown(page)
    length = end - start
    for keys, expected in (("d", (0.15, 1)), (("ArrowLeft", "w"), (1 / 6, 2 / 3)), ("s", (0, 1))):
        for key in keys:
            page.keyboard.press(key)
        now = shown(page)
        assert ((now[0] - start) / length, (now[1] - now[0]) / length) == pytest.approx(expected, abs=1e-3)
    (x, y), (to, _) = point(page, "idle", start + length / 2), point(page, "idle", start + length / 4)
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(to, y, steps=3)
    page.mouse.up()
    assert shown(page)[0] == pytest.approx(start + length / 4, abs=length / 200)
    page.keyboard.down("Control")
    page.mouse.wheel(0, -500)
    page.keyboard.up("Control")
    expect(page.locator("#recording .axis > span")).not_to_contain_text(duration(length))
    assert shown(page)[1] - shown(page)[0] < length / 2
    assert point(page, "idle", start + length / 2)[0] == pytest.approx(to, abs=8)
    page.locator("#recording").get_by_role("button", name="Reset").click()
    assert shown(page) == first


def test_a_finding_a_line_and_a_step_lead_to_the_timeline(opened, steps):
    trace, report, folder = steps
    page, waits = opened(folder), trace.calls["start_ns"][trace.calls["name"] == "cudaStreamSynchronize"]
    page.locator(".finding .rank").last.click()
    expect(page.locator("#recording canvas")).to_be_in_viewport()
    expect(page.locator("#recording .selection")).to_contain_text(f"2. {report.findings[1].title}")
    assert waits.between(*shown(page)).any()

    page.locator(".finding").last.get_by_role("button", name="What if").click()
    expect(page.locator(".chosen")).to_be_in_viewport()
    expect(page.locator(".chosen summary")).to_contain_text("fix 2")

    page.locator(".steps button").nth(4).click()
    assert shown(page) == pytest.approx(list(trace.steps.iloc[4][["start_ns", "end_ns"]]), abs=1e6)

    for line, dimmed in ((18, True), (14, False)):
        page.locator(".source tr", has_text=f"statement_{line}()").click()
        expect(page.locator("#recording .selection")).to_contain_text(f"masked_loss.py:{line}")
        gemm = point(page, "stream", longest_shown(page, trace.kernels)[1])
        assert pixel(page, *gemm).endswith("ff") != dimmed


def test_tables_sort_by_value_and_filter(opened, steps):
    page = opened(steps[2])
    table = page.locator(".table", has=page.get_by_role("columnheader", name="Kernel", exact=True)).first
    means = table.locator("tbody td:nth-child({})".format(table.locator("th").all_inner_texts().index("Mean") + 1))
    for falls in (True, False):
        table.get_by_role("button", name="Mean").click()
        times = [float(text.split()[0]) * {"ns": 1, "µs": 1e3}[text[-2:]] for text in means.all_inner_texts()]
        assert times == sorted(times, reverse=falls) and min(times) < 1e3 < max(times)
    table.get_by_role("searchbox").fill("SGEMM cutlass")
    rows = table.locator("tbody tr:visible").all_inner_texts()
    assert rows and all("cutlass" in row and "sgemm" in row for row in rows)


def test_the_file_quotes_only_the_lines_that_it_shows(opened, steps):
    page = opened(steps[2])
    quoted = set(re.findall(r"statement_\d+", (steps[2] / "report.html").read_text()))
    assert quoted == set(re.findall(r"statement_\d+", page.inner_text("main"))) and 4 <= len(quoted) < 12
    packed = zlib.decompress(base64.b64decode(page.text_content("#data")))
    assert b"masked_loss.py:14" in packed and b"statement" not in packed


def test_names_full_of_markup_stay_text(opened, tmp_path):
    file = MARKUP.replace("/", "") + ".py"
    (tmp_path / file).write_text(f"\n{MARKUP}\n")
    trace = run(waiting, MARKUP, f"{file}:2").export.read(tmp_path)
    write_report(trace, tmp_path, name=MARKUP, source=tmp_path)
    page = opened(tmp_path)
    page.locator(".finding .quote button").click()
    page.mouse.move(*point(page, "ranges", sum(shown(page)) / 2))
    for place in ("h1", ".finding h3", ".finding .quote code", ".source", ".selection", "#recording .tooltip"):
        expect(page.locator(place).first).to_contain_text(MARKUP)
    assert MARKUP in page.title() and page.locator("img").count() == 0 and page.locator("script").count() == 2


@pytest.mark.parametrize("name", ["killed.sqlite.xz", "sweep.sqlite.xz", "late-rank", "lines.sqlite.xz", ""])
def test_the_page_holds_together_on_any_trace(opened, tmp_path, name):
    """With no GPU work, with no lines or findings, with ranks, with many loops, and with parts left out."""
    diagnosis = gapline.diagnose(gapline.read(TRACES / (name or "train.sqlite.xz")))
    report, explored = (
        trace_report(diagnosis, name, lambda _: ""),
        explorer(diagnosis, lambda _: "", 1e6 if name else 5000),
    )
    (tmp_path / "report.html").write_text(html_page(report, explored))
    page = opened(tmp_path)
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    page.locator("#recording").press("0")
    page.set_viewport_size({"width": 1024, "height": 700})
    assert shown(page)[0] <= 0 < explored.timeline.whole[1] <= shown(page)[1]
    blank = "each => !each.getContext('2d').getImageData(0, 0, each.width, each.height).data.some(Boolean)"
    assert not page.evaluate(f"[...document.querySelectorAll('canvas')].some({blank})")
    assert page.evaluate("document.documentElement.scrollWidth") <= 1024
    assert not re.search(r"\b(nan|NaN|undefined|null|Infinity)\b", page.inner_text("body"))
    assert page.locator(".finding").count() == len(report.findings)
    assert ("keeps typical steps" in page.inner_text("main")) == (not name)
