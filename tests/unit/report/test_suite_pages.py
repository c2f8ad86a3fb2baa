"""Pages made from a stored recording of format 1, which every later release must still read."""

import csv
import json
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import cmarkgfm
import pytest
from support.projects import ROOT

from gapline import GaplineError
from gapline.pipeline.pages import page_of, roll_ups
from gapline.pipeline.project import Project
from gapline.store import recording

STORED = Path(__file__).parents[2] / "recordings/recording-v1"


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


def scale(variant, factor):
    def change(manifest):
        for case in manifest["cases"]:
            if case["variant"] == variant:
                case["samples_ns"] = [[ns * factor for ns in process] for process in case["samples_ns"]]

    return change


def test_the_conclusion_comes_first_and_names_the_gpu(folder):
    page = rendered(folder)["vec_add.md"]
    assert re.search(r"^\*\*.*", page, re.MULTILINE)[0] == (
        "**`vector_loads` takes 262 µs on NVIDIA H100 80GB HBM3: 1.23 times as fast as `cupy_add` and 334 times as "
        "fast as `numpy`.** That is 3,070 GB/s, 102% of the copy bandwidth."
    )


def test_the_sentences_follow_the_data(folder):
    edit(folder, scale("cupy_add", 0.5))
    files = rendered(folder)
    assert "1.63 times as slow as `cupy_add`" in files["vec_add.md"]
    assert "beats the library in 0 of the 1 workload" in files["README.md"]


def test_a_lead_within_noise_is_not_claimed(folder):
    def scatter(manifest):
        for case in manifest["cases"]:
            if case["variant"] == "cupy_add":
                case["samples_ns"][0] = [ns * 1.5 for ns in case["samples_ns"][0]]

    edit(folder, scatter)
    files = rendered(folder)
    assert "as fast as `cupy_add` (their intervals overlap)" in files["vec_add.md"]
    assert "beats the library in 0 of" in files["README.md"]


def test_the_size_from_which_the_gpu_pays(folder):
    assert "`cupy_add` beats `numpy` beyond noise from `n=131,072` on" in rendered(folder)["vec_add.md"]


def test_a_flood_of_blocks_is_not_blamed_on_occupancy(folder):
    """Blocks of 32, 64 and 128 threads take the same time a block, though only the first is short of occupancy."""
    plain = rendered(folder)["block_sweeps.md"].split("## ")[1]
    assert "The 3 shapes with the most blocks take up to 4.36 times as long" in plain
    assert "occupancy under" not in plain


def test_changed_sources_are_named_on_every_page_that_uses_them(folder):
    files = rendered(folder)
    assert re.search("This page is stale: .*`vec_add.py`", files["vec_add.md"])
    assert all("Stale" in files[name] for name in ("README.md", "block_sweeps.md"))


def test_a_skipped_workload_shows_the_command_that_installs_its_package(folder):
    outcome = recording.Outcome("skipped", "torch is not installed: pip install torch triton")
    (folder / "recordings/vec_add/outcome.json").write_text(outcome.encode())
    assert (
        "Skipped, as torch is not installed. To install it: `pip install torch triton`" in rendered(folder)["README.md"]
    )


def test_a_workload_with_no_recording_says_so(folder):
    shutil.rmtree(folder / "recordings")
    files = rendered(folder)
    assert "There is no measurement" in files["vec_add.md"]
    assert "Not recorded yet" in files["README.md"]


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

    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("reports/*.md")]
    for page in pages:
        prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "x", page.read_text())
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            path = page.parent / target if target else page
            assert path.exists(), (page.name, target)
            assert not anchor or anchor in anchors(path), (page.name, target, anchor)
