"""A real recording against copies of it with one thing changed."""

import json
import re
import shutil
from statistics import median

import cmarkgfm
import pytest
from support.command import run_gapline
from support.diffs import RUNS, copy_recording, diff_json, named, regressions, slowed, stretch_kernels
from support.exports import KERNEL, TRACES
from support.github import alerts_in, annotations_in

from gapline.app.review import Review
from gapline.base import files
from gapline.base.verdict import Change
from gapline.compare.result import Cause, Comparison, Diff, Passage, Reason, Unpaired
from gapline.store import recording

RUN, BASE = "run-1", RUNS / "run-1/vec_add"
EVERY_KERNEL = f"UPDATE {KERNEL} SET end = start + CAST((end - start) * {{}} AS INTEGER)"
LARGE, SMALL = "67108864", "1024"


@pytest.fixture
def head(tmp_path):
    return lambda *edits, sql="": (
        copy_recording(RUN, "vec_add", tmp_path, lambda manifest: [edit(manifest) for edit in edits], sql) / "vec_add"
    )


def machine(**fields):
    return lambda manifest: manifest["machine"].update(fields)


def without(variant, **axes):
    def edit(manifest):
        cases = [c for c in manifest["cases"] if c["variant"] != variant or not axes.items() <= c["axes"].items()]
        manifest["cases"] = cases
        manifest["variants"] = [one for one in manifest["variants"] if one["name"] in {c["variant"] for c in cases}]

    return edit


def blocks_by_time(variant):
    cases = [case for case in recording.load(BASE).manifest["cases"] if case["variant"] == variant]
    return [case["axes"]["block"] for case in sorted(cases, key=lambda case: median(case["samples_ns"][0]))]


def test_a_kernel_5_percent_slower_is_a_regression_with_its_name(capsys, head):
    label = f"cupy_add[n={LARGE}]"
    slow = head(slowed(1.05, "cupy_add", n=LARGE), sql=stretch_kernels(label, 1.05))
    (found,) = regressions(diff_json(capsys, BASE, slow))
    assert found["change"]["low"] > 0 and found["change"]["estimate"] == pytest.approx(0.05, abs=0.001)
    assert [(one["kind"], one["name"]) for one in found["reasons"]] == [("kernel", "cupy_add__float32_float32_float32")]
    assert named(diff_json(capsys, slow, BASE), "cupy_add", f"n={LARGE}")["verdict"] == "faster"


def test_a_slow_kernel_that_the_timed_processes_rule_out_is_inconclusive(capsys, head):
    fluke = head(sql=stretch_kernels(f"cupy_add[n={LARGE}]", 1.1))
    assert named(diff_json(capsys, BASE, fluke), "cupy_add", f"n={LARGE}")["verdict"] == "inconclusive"


def test_processes_that_disagree_widen_the_interval(capsys, head):
    def scatter(manifest):
        (case,) = (c for c in manifest["cases"] if c["variant"] == "cupy_add" and c["axes"]["n"] == LARGE)
        case["samples_ns"] = [
            [round(ns * f) for ns in one] for one, f in zip(case["samples_ns"], (1, 1.06, 1.2), strict=True)
        ]

    found = named(diff_json(capsys, BASE, head(scatter)), "cupy_add", f"n={LARGE}")
    assert found["change"]["estimate"] > 0.05
    assert found["verdict"] == "inconclusive"


@pytest.mark.parametrize(("factor", "verdict"), [(1.5, "inconclusive"), (10, "slower")])
def test_a_host_bound_time_must_move_beyond_the_hosts_drift(capsys, head, factor, verdict):
    result = diff_json(capsys, BASE, head(slowed(factor, "cupy_add", n=SMALL)))
    assert named(result, "cupy_add", f"n={SMALL}")["verdict"] == verdict


def test_another_cpu_voids_host_bound_times_alone(capsys, head):
    other = head(machine(cpu="Other"), slowed(10, "cupy_add", n=SMALL), slowed(1.08, "cupy_add", n=LARGE))
    assert [one["config"] for one in regressions(diff_json(capsys, BASE, other))] == [f"n={LARGE}"]


def test_another_gpu_gets_no_verdict_on_times(capsys, head):
    done = run_gapline(capsys, "diff", BASE, head(machine(gpu="NVIDIA GeForce RTX 3070"), slowed(9, "vector_loads")))
    assert (done.code, done.out.splitlines()[0]) == (0, "## No verdict on times")
    assert "→ NVIDIA GeForce RTX 3070" in done.out


def test_a_slice_of_the_same_gpu_is_another_gpu(capsys, head):
    result = diff_json(capsys, BASE, head(slowed(2, "vector_loads"), sql="UPDATE TARGET_INFO_GPU SET smCount = 60"))
    assert result["passed"] and [note["kind"] for note in result["notes"]] == ["gpu"]


def test_a_gpu_that_is_itself_slower_today_is_not_blamed_on_the_change(capsys, head):
    def hot(manifest):
        manifest["ceilings"]["flops_per_s"] = [rate / 1.06 for rate in manifest["ceilings"]["flops_per_s"]]

    done = run_gapline(capsys, "diff", BASE, head(hot, slowed(1.06, "vector_loads"), sql=EVERY_KERNEL.format(1.06)))
    assert done.code == 0 and "The GPU's own arithmetic moved by up to −5.7%" in done.out
    assert (
        run_gapline(capsys, "diff", BASE, head(hot, slowed(1.15, "vector_loads"), sql=EVERY_KERNEL.format(1.15))).code
        == 1
    )


def test_another_problem_size_gets_no_verdict(capsys, head):
    result = diff_json(
        capsys, BASE, head(lambda manifest: manifest["problem"].update(n="9"), slowed(2, "vector_loads"))
    )
    assert result["passed"]
    assert named(result, "vector_loads", "block=256")["change"] is None
    assert named(result, "cupy_add", f"n={LARGE}")["verdict"] == "same"  # its size is its own


def test_losing_the_best_block_is_a_regression(capsys, head):
    best, second, *_ = blocks_by_time("numba_plain")
    done = run_gapline(capsys, "diff", BASE, head(without("numba_plain", block=best)))
    assert done.code == 1
    assert f"moved beyond its ties: `block={best}` → `block={second}`" in done.out
    assert f"Its launch changed: block {best} → {second}" in done.out
    assert f"Removed: `vec_add` `numba_plain[block={best}]`" in done.out


def test_a_best_block_that_moves_among_its_ties_is_not_mentioned(capsys, head):
    best, second, *_ = blocks_by_time("vector_loads")
    result = diff_json(
        capsys, BASE, head(slowed(1.01, "vector_loads", block=best), slowed(0.99, "vector_loads", block=second))
    )
    assert not [one for one in result["comparisons"] if one["reasons"] or one["verdict"] != "same"]


def test_a_losing_block_may_get_slower_only_if_the_best_gets_faster(capsys, head):
    best, *_, worst = blocks_by_time("numba_plain")
    worse = slowed(1.3, "numba_plain", block=worst)
    assert [one["config"] for one in regressions(diff_json(capsys, BASE, head(worse)))] == [f"block={worst}"]
    done = run_gapline(capsys, "diff", BASE, head(worse, slowed(0.8, "numba_plain", block=best)))
    assert done.code == 0 and "slower, but its best is faster" in done.out


def test_a_whole_sweep_that_slows_is_one_entry(capsys, head):
    done = run_gapline(capsys, "diff", BASE, head(slowed(1.2, "vector_loads")))
    assert done.out.startswith("## 1 regression\n")
    assert "<summary>Seen in 6 cases</summary>" in done.out


def test_added_and_removed_variants_and_workloads_are_listed(capsys, head):
    fewer = head(without("vector_loads")).parent
    done = run_gapline(capsys, "diff", RUNS / RUN, fewer)
    assert done.code == 0
    assert "Removed: `stencil49`, `sync_antipattern` and `vec_add` `vector_loads`." in done.out
    assert "Added: `stencil49`, " in run_gapline(capsys, "diff", fewer, RUNS / RUN).out


@pytest.mark.parametrize(("status", "code"), [("failed", 1), ("skipped", 0)])
def test_a_failed_workload_fails_the_gate_and_a_skipped_one_does_not(capsys, head, status, code):
    folder = head()
    (folder / recording.OUTCOME).write_text(recording.Outcome(status, "it gave a wrong result").encode())
    done = run_gapline(capsys, "diff", RUNS / RUN, copy_recording(RUN, "stencil49", folder.parent))
    assert done.code == code and "it gave a wrong result" in done.out
    assert run_gapline(capsys, "diff", folder, BASE).code == 0


@pytest.mark.parametrize(("status", "code"), [("failed", 1), ("skipped", 2)])
def test_the_gate_does_not_pass_when_no_workload_ran(capsys, head, status, code):
    folder = head()
    (folder / recording.OUTCOME).write_text(recording.Outcome(status, "torch is absent").encode())
    done = run_gapline(capsys, "diff", BASE, folder)
    assert done.code == code and "torch is absent" in done.out + done.err


def command_recording(folder, *traces):
    """As the pipeline records a configured command, with a case for each trace."""
    manifest = recording.load(BASE).manifest
    case = {"variant": "command", "status": "ok", "error": None, "bytes": None, "flops": None, "again_ns": []}
    times = [[2.0e9], [2.1e9], [2.2e9]]
    manifest |= {
        "kind": "command",
        "problem": {},
        "ceilings": {},
        "variants": [{"name": "command", "role": "plain", "fixes": None, "own_reference": False, "summary": ""}],
        "cases": [case | {"axes": {"batch": str(size)}, "samples_ns": times} for size in range(len(traces))],
    }
    files.write_folder(folder, recording.encode(manifest, *(trace.read_bytes() for trace in traces)))
    return folder


def test_each_case_of_a_command_is_compared_by_its_own_trace(capsys, head, tmp_path):
    same, slow = BASE / recording.TRACE, head(sql=stretch_kernels("vector_loads[block=256]", 1.2)) / recording.TRACE
    base, changed = command_recording(tmp_path / "a", same, same), command_recording(tmp_path / "b", same, slow)
    result = diff_json(capsys, base, changed)
    assert [(one["name"], one["config"]) for one in regressions(result)] == [("vector_loads[block=256]", "batch=1")]
    assert named(result, "command", "batch=1")["verdict"] == "same"


def rewrite(name, change):
    return lambda folder: (folder / name).write_bytes(change((folder / name).read_bytes()))


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (rewrite(recording.MANIFEST, lambda data: data[:500]), "recording.json is damaged"),
        (rewrite(recording.MANIFEST, lambda data: data.replace(b'"format": 1', b'"format": 2')), "Upgrade gapline"),
        (rewrite(recording.MANIFEST, lambda data: data.replace(b'"samples_ns": [[', b'"samples_ns": [[-')), "damaged"),
        (rewrite(recording.TRACE, lambda data: data[:-9]), "trace.sqlite.xz is damaged"),
        (lambda folder: (folder / recording.TRACE).unlink(), "it has no trace.sqlite.xz"),
    ],
)
def test_a_damaged_or_newer_recording_is_bad_input(capsys, tmp_path, damage, said):
    damage(shutil.copytree(BASE, tmp_path / "vec_add"))
    done = run_gapline(capsys, "diff", RUNS / RUN, tmp_path)
    assert (done.code, done.out) == (2, "")
    assert said in done.err


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ((BASE, TRACES / "planted.sqlite.xz"), "Name two traces, or no trace"),
        ((BASE, RUNS.parent / "support"), "is a folder with no recording in it"),
        ((BASE, "no such thing"), "is no file or folder"),
        ((BASE, ""), "An argument is empty"),
        ((__file__, __file__), "test_recording_diffs.py"),
        ((BASE, BASE, "--min-change", "5"), "such as 5%"),
        ((BASE, BASE, "--min-change", "nan%"), "such as 5%"),
        ((BASE, BASE, "--format", "html"), "markdown or json"),
    ],
)
def test_bad_arguments_name_the_cause(capsys, arguments, said):
    done = run_gapline(capsys, "diff", *arguments)
    assert (done.code, done.out) == (2, "")
    assert said in done.err


def test_a_huge_diff_of_hostile_names_fits_a_comment_and_stays_text():
    name = "@all <img src=x> | [a](http://b.c) `\n# " + "x" * 300
    kernel = Reason("kernel", name, 1e3, 2e3, name, {"change": Change(1, 0.9, 1.1)._asdict(), "launch": {}}, 1e3)
    rows = [
        Comparison(name, f"{row}{name}", name, verdict, bool(why), 1e3, 2e3, Change(1, -0.1, 3), "gpu", False, why)
        for row in range(1000)
        for verdict, why in (("slower", [kernel] * 9), ("inconclusive", []))
    ]
    unpaired = [Unpaired(name, name, status, name) for status in ("failed", "skipped", "added")] * 500
    edit = Passage(name, 1, (name,) * 50, ("```",))
    causes = [Cause("regression", 1e3, edit, [kernel] * 9, [row, row + 1]) for row in range(0, 2000, 2)]
    review = Review(Diff(name, name, "recordings", 0.03, [name], rows, unpaired, [], [name] * 500, causes))
    assert annotations_in(review.annotations())[-1]["title"] == "1492 more"
    assert {path for _, path, _ in alerts_in(json.loads(review.sarif()))} == {name}
    text = review.markdown()
    assert text.startswith("## 1,000 regressions and 500 failed workloads\n") and len(text) < 65_536
    page = cmarkgfm.github_flavored_markdown_to_html(text, cmarkgfm.cmark.Options.CMARK_OPT_UNSAFE)
    assert not {"img", "a", "h1"} & set(re.findall(r"<(\w+)", page))
    assert "@all" not in re.sub("<code.*?</code>", "", page, flags=re.DOTALL)


def test_the_json_has_its_documented_fields(capsys, head):
    page = (RUNS.parents[1] / "docs/reference/diff.md").read_text()
    slow = head(
        slowed(1.2, "cupy_add"), without("numpy"), machine(driver="1"), sql=stretch_kernels(f"cupy_add[n={LARGE}]", 1.2)
    )
    result = json.loads(run_gapline(capsys, "diff", BASE, slow, "--format", "json").out)
    found = named(result, "cupy_add", f"n={LARGE}")
    parts = (
        result,
        found,
        found["change"],
        found["reasons"][0],
        *(result[name][0] for name in ("unpaired", "notes", "causes")),
    )
    assert result["format"] == 1
    assert [field for part in parts for field in part if f"`{field}`" not in page] == []
