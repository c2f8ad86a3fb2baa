"""report.html of real traces, opened from disk in headless Chromium and Firefox."""

import base64
import re
import zlib
from functools import cache

import pytest
from msgspec.structs import replace
from selenium.webdriver import Keys
from selenium.webdriver.common.actions.wheel_input import ScrollOrigin
from support.browser import PROGRAMS, Page, started
from support.exports import TRACES
from support.machine import run
from support.reports import explored_from, waiting

import gapline
from gapline.app.report import write_report
from gapline.base.units import duration
from gapline.render.html import html_fragment, html_page
from gapline.report.blocks import excerpt, heading, unified_diff
from gapline.report.model import Quote
from gapline.report.trace_report import trace_report

pytestmark = pytest.mark.browser

MARKUP = "</script><img src=x onerror=alert(1)>\"'&amp;<!--"
STEPS, RANKS, RUNS_AHEAD = "masked-steps.sqlite.xz", "late-rank", "field/gpt_float32.sqlite.xz"
CUT_SHORT, KINDS = "field/resnet_logging.sqlite.xz", "causes/serve.sqlite.xz"

# Clicks each element in turn, and gives the selection if its outline can then be seen: no other ink is on a canvas.
CLICK_EACH = """
    const ink = getComputedStyle(document.body).color.match(/\\d+/g).map(Number), seen = [];
    const isOutlined = (canvas) => {
      const box = canvas.getBoundingClientRect();
      if (!box.height || box.bottom < 0 || box.top > innerHeight) return false;
      const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
      for (let i = 0; i < data.length; i += 4) {
        if (data[i + 3] < 200 || ink.some((part, k) => Math.abs(data[i + k] - part) > 2)) continue;
        const [x, y] = [box.left + ((i / 4) % canvas.width), box.top + i / 4 / canvas.width];
        if (document.elementFromPoint(x, y) === canvas) return true;
      }
    };
    document.documentElement.style.setProperty("--on-bar", "#f00");
    for (const target of all(values[0])) {
      scrollTo(0, 0);
      target.click();
      await drawn();
      seen.push(all("#recording canvas").some(isOutlined) ? one("#recording .selection").innerText : "off screen");
    }
    return seen;
"""


@pytest.fixture(scope="module", params=PROGRAMS)
def browser(request):
    with started(request.param) as browser:
        yield browser


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """Gives a trace, its report and its page's path."""

    @cache
    def write(name):
        def line_text(location):
            return f"    statement_{location.rpartition(':')[2]}()"

        path, diagnosis = tmp_path_factory.mktemp("page") / "report.html", gapline.diagnose(gapline.read(TRACES / name))
        report = trace_report(diagnosis, name, line_text)
        path.write_text(html_page(report, explored_from(diagnosis, 8000 if name == CUT_SHORT else 1e6, line_text)))
        return diagnosis.trace, report, path

    return write


@pytest.fixture
def opened(browser, written):
    """Opens the page of a trace, or a file. The test fails if that has an error, or asks for anything."""
    pages = []

    def open_page(name, frame=False):
        pages.append(Page(browser, written(name)[2] if isinstance(name, str) else name, frame))
        return pages[-1]

    yield open_page
    assert pages[-1].value("[...faults, ...performance.getEntriesByType('resource').map((each) => each.name)]") == []


def longest_shown(page, table):
    start, end = page.shown()
    row = table[(table["start_ns"] > start) & (table["end_ns"] < end)].nlargest(1, "duration_ns").iloc[0]
    return row, (row["start_ns"] + row["end_ns"]) / 2


def holds_together(page):
    page.run("all('details').forEach((each) => (each.open = true)); one('#recording').focus()")
    page.press("0")
    page.click("nav button", "Light or dark")
    assert page.shown()[0] <= 0 and page.value("getComputedStyle(document.body).colorScheme") == "dark"
    blank = "(each) => !each.getContext('2d').getImageData(0, 0, each.width, each.height).data.some(Boolean)"
    assert not page.value(f"all('canvas').some({blank})")
    assert page.value("document.documentElement.scrollWidth <= innerWidth")
    page.run("all('.finding p').forEach((advice) => advice.remove())")  # which may speak of NaN
    assert not re.search(r"\b(nan|NaN|undefined|null|Infinity)\b", page.text("body"))


def nanoseconds(text):
    number, unit = (text or "0 ns").split()
    return float(number) * {"ns": 1, "µs": 1e3, "ms": 1e6}[unit]


def selected_at(page):
    return re.search(r"from ([\d.]+) s", page.text("#recording .selection .event"))[1]


def test_the_first_screen_has_the_step_and_each_finding_with_its_line_fix_and_saving(opened, written):
    page, (_, report, path) = opened(STEPS), written(STEPS)
    assert page.text(".bar b") == duration(report.step.step_ns)
    assert page.value("all('.finding')[1].getBoundingClientRect().bottom < innerHeight")
    for card, finding in zip(page.texts(".finding"), report.findings, strict=True):
        for words in (finding.location, finding.lines[0].text, str(finding.fix), finding.amount):
            assert words in card
    # It quotes only the lines that it shows.
    quoted = set(re.findall(r"statement_\d+", path.read_text()))
    assert quoted == set(re.findall(r"statement_\d+", page.value("one('main').textContent"))) and len(quoted) < 12
    packed = zlib.decompress(base64.b64decode(page.value("one('#data').textContent")))
    assert b"masked_loss.py:14" in packed and b"statement" not in packed
    assert "backward pass's GPU work is on the forward line" in page.text("main")


def test_the_mouse_hovers_selects_pans_and_zooms(opened, written):
    page, trace = opened(STEPS), written(STEPS)[0]
    page.click("nav button", "Timeline")
    page.find("#recording")
    _, middle = longest_shown(page, trace.gaps[trace.gaps["cause"] == "host"])
    x, y = page.point("idle", middle)
    assert page.pixel(x, y + 7) == page.colour("idle-host")
    kernel, middle = longest_shown(page, trace.kernels)
    x, y = page.point("stream", middle)
    assert page.pixel(x, y) == page.colour("kernel")
    page.move(x, y)
    tooltip = page.text("#recording .tooltip")
    for words in ("gemm", duration(kernel["duration_ns"]), "masked_loss.py:14", "statement_14()", "Linear.forward"):
        assert words in tooltip
    page.press("d")  # the tooltip follows what passes under it
    assert page.text("#recording .tooltip") != tooltip
    page.press("a")
    page.actions().click().perform()
    launch = trace.calls.iloc[kernel["call"]]
    assert re.search(f"(?s){launch['name']}.*{launch['start_ns'] / 1e9:.6f} s", page.texts(".selection .event")[1])
    assert page.value("document.elementFromPoint(...values).tagName", x, y) == "CANVAS"  # nothing covers it

    start, end = first = page.shown()
    length = end - start
    page.actions().click_and_hold().move_by_offset(-100, 0).release().perform()
    assert page.point("stream", middle)[0] == pytest.approx(x - 100, abs=2)
    origin = ScrollOrigin.from_viewport(round(x - 100), round(y))
    page.actions().key_down(Keys.CONTROL).scroll_from_origin(origin, 0, -400).key_up(Keys.CONTROL).perform()
    page.wait(f"one('#recording').dataset.shown.split(',').reduce((from, to) => to - from) < {length / 2}")
    assert page.point("stream", middle)[0] == pytest.approx(x - 100, abs=8)
    page.click("#recording button", "Reset")
    assert page.shown() == first


def test_the_keyboard_alone_finds_and_selects_any_event_wherever_the_focus_is(opened, written):
    page, trace = opened(STEPS), written(STEPS)[0]
    kernels = trace.kernels[trace.kernels["full_name"].str.contains("radixsortonesweep", case=False)]
    later = kernels[kernels["start_ns"] >= page.shown()[0]]
    page.press("/", "RadixSortOnesweep", Keys.ENTER, Keys.ENTER)
    assert f"{len(kernels):,} of them on the GPU for {duration(kernels['duration_ns'].sum())}" in page.text(".tools")
    assert selected_at(page) == f"{later['start_ns'].iloc[1] / 1e9:.6f}"
    gemm = page.point("stream", longest_shown(page, trace.kernels)[1])
    assert not page.pixel(*gemm).endswith("ff")  # it is dimmed
    page.press(Keys.ESCAPE, Keys.RIGHT)
    following = trace.kernels.iloc[later.index[1] + 1]
    assert selected_at(page) == f"{following['start_ns'] / 1e9:.6f}"
    page.run("document.activeElement.blur()")
    page.press("p", "f")
    launched = trace.calls["start_ns"][following["call"]]
    assert selected_at(page) == f"{launched / 1e9:.6f}" and page.shown()[0] < launched < page.shown()[0] + 1e6
    page.press(*[Keys.UP] * 12)
    assert page.text("#recording .selection strong").startswith("Step")
    start, end = page.shown()
    page.press(Keys.ESCAPE, Keys.RIGHT, "s")
    assert page.shown() == pytest.approx([start - 0.1 * (end - start), end + 0.4 * (end - start)])
    page.run("one('.plot [tabindex=\"0\"]').focus()")
    page.press(Keys.RIGHT, Keys.RIGHT, Keys.ENTER)
    assert page.text("#recording .selection strong") == "Step 3"


@pytest.mark.parametrize("name", [STEPS, RANKS, CUT_SHORT])
def test_whatever_is_clicked_ends_up_on_screen(opened, written, name):
    page, report = opened(name), written(name)[1]
    findings = page.run(CLICK_EACH, ".finding h3 button")
    assert [said.split(".")[0] for said in findings] == [str(number + 1) for number in range(len(report.findings))]
    lines = page.value("all('.source [data-line]').map((each) => each.dataset.line).slice(0, 3)")
    assert all(map(str.__contains__, page.run(CLICK_EACH, ".source tr[data-line]:nth-child(-n+4)"), lines))
    titles = page.value("all('.plot button:nth-child(5n)').map((each) => each.title.split(':')[0])")
    steps = page.run(CLICK_EACH, ".plot button:nth-child(5n)")
    assert [said.split("\n")[0] for said in steps] == titles
    assert any("not drawn" in said for said in steps) == (name == CUT_SHORT)
    assert not all("not drawn" in said for said in steps) or not steps
    if name == RANKS:
        assert page.texts("#recording summary")[0].startswith("Rank 1")  # the late one
    assert ("keeps typical steps" in page.text("main")) == (name == CUT_SHORT)
    holds_together(page)


def test_each_kind_of_step_has_its_time_its_chart_and_lines_that_add_up(opened, written):
    page, (decode, prefill) = opened(KINDS), written(KINDS)[1].kinds
    assert f"A step of prefill {duration(prefill.step_ns)}" == " ".join(page.texts(".bars + .bars :is(strong, b)"))
    assert page.texts(".steps strong") == ["decode", "prefill"]
    assert "(prefill)" in page.run(CLICK_EACH, ".steps + .steps button:last-child")[0]
    for column, whole in enumerate((decode.step_ns, decode.busy_ns, decode.step_ns - decode.busy_ns), 1):
        *parts, total = map(nanoseconds, page.texts(f"details[open] .source td:nth-child({column})"))
        assert [sum(parts), total] == pytest.approx([whole, whole], rel=0.01)


def test_a_steps_bar_shows_its_work_where_the_host_runs_ahead(opened, written):
    page, trace = opened(RUNS_AHEAD), written(RUNS_AHEAD)[0]
    page.click(".plot button:nth-child(5)")
    step, launched = trace.steps.iloc[4], trace.calls["start_ns"].to_numpy()[trace.kernels["call"]]
    own = trace.kernels[(step["start_ns"] <= launched) & (launched < step["end_ns"])]
    start, end = page.shown()
    assert own["end_ns"].max() > step["end_ns"] + step["step_ns"] / 4, "the host does run ahead"
    assert start < own["start_ns"].min() < own["end_ns"].max() < end < start + 2.7 * step["step_ns"]


def test_back_returns_to_the_view_before_each_jump(opened):
    page = opened(STEPS)

    def view():
        return page.value(
            "[Math.round(scrollY), one('#recording').dataset.shown, one('.selection').innerText, one('input').value]"
        )

    views = []
    for selector, words in ((".finding .rank", "2"), (".source td button", "14"), (".finding button", "What if")):
        target = page.find(selector, words)
        views.append(view())
        target.click()
        assert view() != views[-1]
    assert page.value("one('.chosen').getBoundingClientRect().bottom < innerHeight") and "fix 1" in page.text(".chosen")
    for before in reversed(views):
        page.run("history.back(); await new Promise((done) => addEventListener('popstate', done))")
        assert view() == before


def test_tables_sort_and_filter_by_uncut_names_and_add_up_what_is_left(opened):
    page = opened(CUT_SHORT)
    page.run("all('.table').find((each) => each.querySelector('th').innerText === 'Kernel').id = 'kernels'")
    headings = page.texts("#kernels th")
    for falls in (True, False):
        page.click("#kernels th button", "Mean")
        means = page.texts(f"#kernels tbody td:nth-child({headings.index('Mean') + 1})")
        times = list(map(nanoseconds, means))
        assert times == sorted(times, reverse=falls) and max(times) > 10 * min(times)
    names = page.value("all('#kernels tbody code').map((each) => each.title || each.innerText)")
    ending = max(names, key=len)[-12:].split()[-1]
    assert len(max(names, key=len)) > 64
    page.find("#kernels input").send_keys(ending.upper())
    assert page.text("#kernels .search").strip() == f"{sum(ending in name for name in names)} of {len(names)} rows"
    page.find("#kernels input").send_keys(Keys.BACKSPACE * len(ending), "gemm")
    column = next(number for number, heading in enumerate(headings, 1) if "step" in heading)
    *parts, left, whole = (float(text.replace(",", "")) for text in page.texts(f"#kernels td:nth-child({column})"))
    assert len(parts) > 1 and sum(parts) == pytest.approx(left, rel=0.01) and left < whole


def test_a_phone_has_a_chart_of_steps_and_rows_of_one_line(opened, tmp_path):
    """A window cannot be so narrow, so the page is in a notebook's frame, which must work too."""
    trace = run(lambda machine: [waiting(machine, "k" * 60) for _ in range(7)]).export.read(tmp_path)
    write_report(gapline.diagnose(trace), tmp_path)
    fragment = html_fragment((), (tmp_path / "report.html").read_text())
    (tmp_path / "phone.html").write_text(f"<meta charset=utf-8><div style='width:375px'>{fragment}</div>")
    page = opened(tmp_path / "phone.html", frame=True)
    assert page.value("document.documentElement.scrollWidth <= innerWidth && innerWidth < 380")
    assert page.value("all('.plot button').length") > 100
    assert page.value("[...one('.plot').children].every((bar) => bar.getBoundingClientRect().width > 1)")
    assert page.value("all('.table td > code:only-child').every((name) => name.offsetHeight < 24)")
    assert "off screen" not in page.run(CLICK_EACH, "main > .finding h3 button")


def test_a_patch_comes_first_and_a_line_inside_a_kernel_leads_to_its_listing(opened, written, tmp_path):
    trace, report, _ = written(RUNS_AHEAD)
    listing = excerpt("k.cu", "a;\nb;", {2: ["Slow."]})
    first = replace(report.findings[0], lines=(Quote("k.cu:2", "b;"), Quote("elsewhere.py:1", "")))
    patch = (heading(2, "The patch"), unified_diff("@@ -1 +1 @@\n-a\n+b"))
    report = replace(report, patch=patch, findings=(first,), sections=(*report.sections, listing))
    (tmp_path / "report.html").write_text(html_page(report, explored_from(gapline.diagnose(trace))))
    page = opened(tmp_path / "report.html")
    assert page.value("one('.diff .added').getBoundingClientRect().top < one('.headline').getBoundingClientRect().top")
    assert page.value("all('.quote button').map((line) => line.disabled)") == [False, True]
    page.click(".quote button")
    assert page.value(
        "document.activeElement.matches('.noted') && one('.noted').getBoundingClientRect().top < innerHeight"
    )


def test_names_full_of_markup_stay_text(opened, tmp_path):
    file = MARKUP.replace("/", "") + ".py"
    (tmp_path / file).write_text(f"\n{MARKUP}\n")
    trace = run(waiting, MARKUP, f"{file}:2").export.read(tmp_path)
    write_report(gapline.diagnose(trace, source=tmp_path), tmp_path, name=MARKUP)
    page = opened(tmp_path / "report.html")
    page.click(".finding .quote button")
    page.move(*page.point("ranges", sum(page.shown()) / 2))
    for place in ("h1", ".finding h3", ".finding .quote code", ".source", ".selection", "#recording .tooltip"):
        assert MARKUP in page.text(place)
    assert MARKUP in page.browser.title and page.value("[all('img').length, all('script').length]") == [0, 2]


def test_a_trace_with_no_gpu_work_has_a_page(opened):
    holds_together(opened("killed.sqlite.xz"))
