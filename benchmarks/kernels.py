"""Measures what gapline does inside kernels, on the cases in programs/kernels.

python benchmarks/kernels.py findings    no GPU: each case's finding, from its code and its time on an H200
python benchmarks/kernels.py times       a GPU: each case's time, as times-h200.csv has them
python benchmarks/kernels.py patches     a GPU: each edit inside a kernel, with its results and its time
python benchmarks/kernels.py tuner       a GPU, and `pip install kernel_tuner`: a sweep beside Kernel Tuner's
"""

import importlib
import runpy
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

from gapline.capture.probe import kernels as probe
from gapline.edits.model import Refusal
from gapline.edits.sources import Sources
from gapline.kernels import shapes
from gapline.kernels.launch import binary_of, noted_in
from gapline.kernels.mistakes import best_of, mistakes_in
from gapline.kernels.sweep.run import swept
from gapline.patterns import patterns

sys.path.insert(0, str(Path(__file__).with_name("programs") / "kernels"))
offline: Any = importlib.import_module("offline")
cases: Any = importlib.import_module("cases")

KINDS = ("cuda", "numba", "triton")
TUNED = ("copy_32", "add_2x128", "product_in_memory_mended", "escape_times")
_scratch = TemporaryDirectory()


def judged(
    *kinds: str, wanted: Callable[[Any], object] = lambda case: True
) -> Iterator[tuple[str, Any, Any, list[Any]]]:
    for kind in kinds:
        for case in filter(wanted, offline.cases_in(kind)):
            kernel = offline.judged(offline.noted_case(kind, case, Path(mkdtemp(dir=_scratch.name))))
            yield kind, case, kernel, mistakes_in(kernel, offline.H200, offline.NS[kind, case.name])


def findings() -> None:
    right, errors, traps = {True: [0, 0], False: [0, 0]}, [], [0, 0]
    for kind, case, kernel, found in judged(*KINDS):
        is_right = [each.pattern for each in found][:1] == [case.pattern] * bool(case.pattern)
        right[bool(case.pattern)][is_right] += 1
        traps[not kernel.free_axes] += case.trap
        if not is_right:
            print(f"{kind} {case.name}: {[each.pattern for each in found]}, and not {case.pattern!r}")
        if found and (mended_ns := offline.NS.get((kind, f"{case.name}_mended"))):
            errors.append(abs(found[0].after_ns - mended_ns) / found[0].before_ns)
    print(
        f"Mistakes named: {right[True][1]} of {sum(right[True])}. No finding: {right[False][1]} of "
        f"{sum(right[False])} good ones."
    )
    print(f"Traps known as such: {traps[1]} of {sum(traps)}.")
    print(
        f"The saving is off by {median(errors):.1%} of the time, and at worst {max(errors):.0%}, in {len(errors)} "
        "pairs."
    )


def time_us(launch: Callable[[], object]) -> float:
    import cupy as cp

    samples = []
    for _ in range(7):
        began, ended = cp.cuda.Event(), cp.cuda.Event()
        launch()  # keeps the GPU busy while the others are queued
        began.record()
        launch()
        launch()
        ended.record()
        ended.synchronize()
        samples.append(cp.cuda.get_elapsed_time(began, ended) * 500)
    return median(samples)


def times() -> None:
    print("language,case,us")
    for kind in KINDS:
        bind = importlib.import_module(f"{kind}_cases").launcher()
        for case in offline.cases_in(kind):
            print(f"{kind},{case.name},{time_us(bind(case, list(map(cases.on_gpu, case.arguments)))):.1f}")


def _run(kind: str, name: str, sources: Sources) -> tuple[list[Any], float]:
    """A case's arrays after one launch, and its time."""
    folder = Path(mkdtemp(dir=_scratch.name))
    for path in ("kernels.cu", f"{kind}_cases.py"):
        (folder / path).write_bytes(sources.read(path))
    module = runpy.run_path(str(folder / f"{kind}_cases.py"))
    case = next(case for case in module["CASES"] if case.name == name)
    values = list(map(cases.on_gpu, case.arguments))
    (launch := module["launcher"]()(case, values))()
    return [value.copy() for value in values if hasattr(value, "get")], time_us(launch)


def patches() -> None:
    import cupy as cp

    for kind, case, _, found in judged("cuda", "numba", wanted=lambda case: case.pattern):
        for edit in (edit for each in found for edit in list(patterns()[each.pattern].edits_for(each))[:1]):  # type: ignore[attr-defined]
            try:
                patched = edit.apply(sources := Sources(offline.HERE))
            except Refusal:
                continue
            (before, before_us), (after, after_us) = (_run(kind, case.name, each) for each in (sources, patched))
            pairs = [(old.astype(float), new.astype(float)) for old, new in zip(before, after, strict=True)]
            error = max(float(cp.abs(old - new).max() / cp.abs(old).max().clip(1e-30)) for old, new in pairs)
            print(
                f"{kind} {case.name}: {before_us:.0f} to {after_us:.0f} µs, off by {error:.1g}. {edit.title}",
                flush=True,
            )


def tuner() -> None:
    """Both get the same kernel, arguments and shapes, and check each shape's results. Their winners are timed alike."""
    folder = Path(_scratch.name, "noted")
    watcher = probe.start(offline.HERE, folder)
    import cupy as cp

    tune_kernel = importlib.import_module("kernel_tuner").tune_kernel
    module = importlib.import_module("cuda_cases")
    bind = module.launcher()
    for case in (case for case in module.CASES if case.name in TUNED):
        values = list(map(cases.on_gpu, case.arguments))
        own_us = time_us(launch := bind(case, values))
        began, watcher.case = time.monotonic(), case.name
        with watcher.inspecting(1, lambda: not cp.cuda.runtime.deviceSynchronize()):
            launch()
        noted = next(each for each in noted_in(folder) if each.case == case.name)
        kernel = swept(offline.judged(noted), noted, binary_of(noted, "sm_90"), 1e3 * own_us)
        ours, ours_s = best_of(kernel.sweep), time.monotonic() - began

        blocks = {shape.block[:2]: shape for shape in [shapes.own_shape(kernel), *shapes.other_blocks(kernel)]}
        on_host = [value.get() if hasattr(value, "get") else value for value in values]
        arrays = [at for at, value in enumerate(values) if hasattr(value, "get")]
        text = module.SOURCE[module.SOURCE.index(f"KERNEL {case.kernel}(") :].partition("\n}\n")[0] + "\n}\n"
        began = time.monotonic()
        results, _ = tune_kernel(
            case.kernel,
            module.SOURCE.splitlines()[1] + "\n" + text.replace("KERNEL", 'extern "C" __global__ void'),
            tuple(count * side for count, side in zip(kernel.grid, kernel.block, strict=True))[:2],
            on_host,
            {f"block_size_{axis}": sorted({block[at] for block in blocks}) for at, axis in enumerate("xy")},
            restrictions=[f"block_size_x * 2048 + block_size_y in {[x * 2048 + y for x, y in blocks]}"],
            answer=[value if at == arrays[-1] else None for at, value in enumerate(on_host)],
            lang="cupy",
            quiet=True,
        )
        best = min((each for each in results if isinstance(each["time"], float)), key=lambda each: each["time"])
        theirs, theirs_s = blocks[best["block_size_x"], best["block_size_y"]], time.monotonic() - began
        found = [
            time_us(bind(cases.Case("", case.kernel, each.grid, each.block, []), values)) for each in (ours, theirs)
        ]
        print(
            f"{case.name}, {own_us:.0f} µs, {len(kernel.sweep)} shapes: gapline {ours.tuning['block']} at "
            f"{found[0]:.1f} µs in "
            f"{ours_s:.1f} s; Kernel Tuner {theirs.tuning['block']} at {found[1]:.1f} µs in {theirs_s:.1f} s",
            flush=True,
        )


if __name__ == "__main__":
    {each.__name__: each for each in (findings, times, patches, tuner)}[sys.argv[1]]()
