"""Pages made from a stored recording of format 1, which every later release must still read."""

import csv
import json
import re
import shutil
from functools import cache
from pathlib import Path
from xml.etree import ElementTree

import cmarkgfm
import msgspec
import pytest
from support.projects import ROOT
from support.reports import cells

import gapline
from gapline import GaplineError
from gapline.base.prose import Span, code
from gapline.pipeline import steady
from gapline.pipeline.pages import page_of, roll_ups
from gapline.pipeline.project import Project
from gapline.report.blocks import Alert, Bullets, Paragraph
from gapline.report.record import find
from gapline.report.suite.index import roll_up_pages
from gapline.report.suite.measured import MeasuredWorkload, Subject
from gapline.report.suite.summary import Summary
from gapline.report.suite.workload_page import unrecorded_page, workload_page
from gapline.store.recording import Outcome

STORED = Path(__file__).parents[2] / "recordings/recording-v1"


@cache
def trace():
    return gapline.read(STORED / "trace.sqlite.xz")


def built(change=lambda manifest: None, changed=()):
    """The workload's page and summary, and the roll-ups."""
    manifest = json.loads((STORED / "recording.json").read_text())
    change(manifest)
    subject = Subject("vec_add", "Adds.", STORED, changed)
    page, summary = workload_page(MeasuredWorkload(subject, manifest, trace()), None)
    return page, summary, roll_up_pages([summary])


def slower(variant, factor, processes):
    def change(manifest):
        for case in manifest["cases"]:
            if case["variant"] == variant:
                case["samples_ns"][processes] = [[ns * factor for ns in each] for each in case["samples_ns"][processes]]

    return change


@pytest.fixture(scope="module")
def as_recorded():
    return built()


def test_the_conclusion_comes_first_and_names_the_gpu(as_recorded):
    page, summary, _ = as_recorded
    assert str(page[1].text) == (
        "vector_loads takes 262 µs on NVIDIA H100 80GB HBM3: 1.23 times as fast as cupy_add and 334 times as fast as "
        "numpy. That is 3,070 GB/s, 102% of the copy bandwidth."
    )
    assert (summary.status, summary.recorded.best.beats_library) == ("ok", True)


def test_a_summary_comes_back_from_json_as_it_was(as_recorded):
    assert msgspec.json.decode(msgspec.json.encode(as_recorded[1]), type=Summary) == as_recorded[1]


def test_the_figures_follow_the_data():
    _, summary, spanning = built(slower("cupy_add", 0.5, slice(None)))
    assert not summary.recorded.best.beats_library
    assert cells(spanning["README.md"], "Speed over the library") == (pytest.approx(1 / 1.63, rel=0.005),)


def test_a_lead_within_noise_is_not_claimed():
    page, summary, _ = built(slower("cupy_add", 1.5, slice(1)))
    assert summary.recorded.best.speed_over_library > 1.2 and not summary.recorded.best.beats_library
    assert "cupy_add (which may be noise)" in str(page[1].text)


def test_the_size_from_which_the_gpu_pays(as_recorded):
    said = next(find(Bullets, as_recorded[0])).items[0]
    assert [span.text for span in said.spans if span.code][:3] == ["cupy_add", "numpy", "n=131,072"]


def test_a_flood_of_blocks_is_not_blamed_on_occupancy(as_recorded):
    """Blocks of 32, 64 and 128 threads take the same time a block, though only the first is short of occupancy."""
    reasons = " ".join(map(str, next(find(Bullets, as_recorded[1].recorded.sweeps[0])).items))
    assert "The 3 shapes with the most blocks take up to 4.36 times as long" in reasons
    assert "occupancy under" not in reasons


def test_changed_sources_are_named_on_every_page_that_uses_them():
    page, summary, spanning = built(changed=["vec_add.py"])
    assert Span("vec_add.py", code=True) in next(find(Alert, page)).paragraphs[0].spans
    assert summary.status == "stale"
    for name in ("README.md", "block_sweeps.md"):
        assert any("Stale" in str(each.text) for each in find(Paragraph, spanning[name]))


@pytest.mark.parametrize(
    ("outcome", "status", "last_span"),
    [
        (None, "unrecorded", Span("Not recorded yet")),
        (Outcome("skipped", "torch is not installed: pip install torch"), "skipped", *code("pip install torch").spans),
    ],
)
def test_a_workload_with_no_recording_says_why(outcome, status, last_span):
    page, summary = unrecorded_page(Subject("vec_add", "", STORED), outcome)
    (note,) = cells(roll_up_pages([summary])["README.md"], "Status")
    assert (summary.status, note.spans[-1]) == (status, last_span)
    assert str(note) in str(page[1].text)


@pytest.fixture
def folder(tmp_path):
    shutil.copytree(STORED, tmp_path / "recordings/vec_add")
    (tmp_path / "workloads").mkdir()
    (tmp_path / "workloads/vec_add.py").write_text('"""Adds `a` and *b*.\n\n<!-- Not a comment."""\n')
    return tmp_path


def edit(folder, change):
    path = folder / "recordings/vec_add/recording.json"
    manifest = json.loads(path.read_text())
    change(manifest)
    path.write_text(json.dumps(manifest))


def rendered(folder):
    page = page_of(Project(folder), "vec_add")
    return page.files | roll_ups([json.loads(json.dumps(page.summary))])


def test_text_stays_text(folder):
    nasty = "=1+1 | <b>x</b> [y](z) $a$ <!--"

    def plant(manifest):
        manifest["machine"]["gpu"] = manifest["variants"][0]["summary"] = nasty
        for case in manifest["cases"]:
            if "block" in case["axes"]:
                case["axes"]["block"] += nasty

    edit(folder, plant)
    for name, text in rendered(folder).items():
        if name.endswith(".md"):
            html = cmarkgfm.github_flavored_markdown_to_html(text, cmarkgfm.Options.CMARK_OPT_UNSAFE)
            assert not re.search('<b>|<em>|href="z"', html), name
            assert html.count("<!--") == 1, name
        elif name.endswith(".svg"):
            assert not [node for node in ElementTree.fromstring(text).iter() if node.tag.endswith("}b")]
        else:
            assert {row["gpu"] for row in csv.DictReader(text.splitlines())} == {f"'{nasty}"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda manifest: manifest.update(format=2), "has format 2, and this gapline reads up to 1. Upgrade"),
        (lambda manifest: manifest.pop("cases"), "damaged"),
        (lambda manifest: manifest["cases"][0].update(samples_ns=[[-1]]), r"damaged at \$.cases\[0\]"),
        (lambda manifest: manifest["cases"][0].update(variant="ghost"), "disagree about 'ghost'"),
        (lambda manifest: manifest["ceilings"].pop("bytes_per_s"), "damaged"),
        (lambda manifest: manifest.update(trace_sha256="0"), "is not the trace that"),
    ],
)
def test_a_damaged_or_newer_recording_is_a_clear_error(folder, change, message):
    edit(folder, change)
    with pytest.raises(GaplineError, match=message):
        rendered(folder)


def test_every_link_of_the_committed_pages_leads_somewhere():
    def anchors(path):
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}

    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("reports/*.md")]
    for page in pages:
        prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "x", page.read_text())
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            path = page.parent / target if target else page
            assert path.exists(), (page.name, target)
            assert not anchor or anchor in anchors(path), (page.name, target, anchor)


def test_noise_rewrites_no_line_of_the_roll_ups_and_a_real_change_only_its_own():
    def rolled_up(manifest):
        measured = MeasuredWorkload(Subject("vec_add", "", STORED), steady.as_shown(manifest), trace())
        return roll_ups([msgspec.to_builtins(workload_page(measured, None)[1])])

    def again(last, *changes):
        manifest = json.loads((STORED / "recording.json").read_text()) | {"date": "2031-01-01"}
        for change in changes:
            change(manifest)
        return steady.carry_over(manifest, last)

    first, every = json.loads((STORED / "recording.json").read_text()), slice(None)
    noise = [slower(variant["name"], 1.007, every) for variant in first["variants"]]
    before, noisy = rolled_up(first), again(first, *noise)
    assert noisy["cases"][0]["samples_ns"] != first["cases"][0]["samples_ns"], "the diff compares what was measured"
    assert rolled_up(noisy) == before

    after = rolled_up(again(noisy, *noise, slower("numba_plain", 1.2, every)))
    moved = set(after["results.csv"].splitlines()) - set(before["results.csv"].splitlines())
    assert {line.split(",")[1] for line in moved} == {"numba_plain"}
    assert after["README.md"] == before["README.md"]
    assert not any("shown" in case for case in again(noisy, *noise * 8)["cases"]), "drift adds up"
    assert "shown" not in again(first | {"libraries": {}})["cases"][0]
