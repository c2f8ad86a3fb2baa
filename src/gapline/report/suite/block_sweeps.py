"""The workloads' block sweeps, and the page that has them all."""

from collections.abc import Iterator, Sequence

from gapline.analysis.sweeps import of_variants
from gapline.base.prose import Text, code, link, say, sentences
from gapline.base.units import number, percent, plural
from gapline.base.verdict import SAME_WITHIN
from gapline.report.blocks import Cell, Page, column, heading, known, page, table
from gapline.report.suite.measured import MeasuredWorkload
from gapline.report.suite.summary import RecordedSummary, Sweep
from gapline.report.suite.words import machines, measured_on
from gapline.report.sweeps import best_shape, shape_name, sweep_section, telling_shapes, ties, usual_shape

_MOST_KERNELS_COUNTED = 10  # in a call, as each is run several times over


def sweeps_of(measured: MeasuredWorkload) -> Iterator[Sweep]:
    for ranked in of_variants(measured.cases, measured.launches):
        best, usual = best_shape(ranked), usual_shape(ranked)
        yield Sweep(
            workload=measured.subject.name,
            variant=best["variant"],
            best=shape_name(best["tuning"]),
            again_ns=known(float(best["again_ns"])),
            ties=len(ties(ranked)),
            shapes=len(ranked),
            has_usual=usual is not None,
            usual_loss=None if usual is None else 0 if usual["ties"] else known(float(usual["slowdown"] - 1)),
            worst_slowdown=float(ranked["slowdown"].max()),
            section=sweep_section(ranked, measured.figure_name(f"sweep-{best['variant']}"), measured.counted),
        )


def worth_counting(measured: MeasuredWorkload) -> list[str]:
    """The labels of each variant's best case, and of the shapes that a sweep's best is set against."""
    best = measured.ladder["label"][measured.ladder["role"].isin(["library", "plain", "tuned"])]
    shapes = (shape for ranked in of_variants(measured.cases, measured.launches) for shape in telling_shapes(ranked))
    launches = measured.launches
    few = launches.index[launches["kernels_a_call"] <= _MOST_KERNELS_COUNTED]
    return [label for label in dict.fromkeys([*best, *(shape["label"] for shape in shapes)]) if label in few]


def sweeps_page(recorded: Sequence[RecordedSummary]) -> Page:
    swept, title = [each for each in recorded if each.sweeps], heading(1, "Block sweeps")
    if not swept:
        return page(title, say("**No recorded workload sweeps a block shape.**"))
    sweeps = [sweep for each in swept for sweep in each.sweeps]
    worst = number(max(sweep.worst_slowdown for sweep in sweeps))
    return page(
        title,
        sentences(
            _conclusion(sweeps, machines(swept)),
            f"The worst shape of any takes {worst} times as long as its kernel's best.",
        ),
        table(
            column("Workload", (code(sweep.workload) for sweep in sweeps)),
            column("Kernel", (link(code(sweep.variant), f"#{_title(sweep)}") for sweep in sweeps)),
            column("Best", (sweep.best for sweep in sweeps)),
            column("Ties", (f"{sweep.ties} of {sweep.shapes - 1}" for sweep in sweeps), "count"),
            column("The usual loses", map(_usual_loss, sweeps), "share"),
            column("Worst over best", (sweep.worst_slowdown for sweep in sweeps), "number"),
        ),
        "Shapes were timed in turn, in a new order each time, without the profiler. One ties with the best if it is "
        f"not surely slower, and the 95% interval of the difference lies within {percent(SAME_WITHIN)}. "
        "Registers and shared memory come from the trace. Occupancy is the theoretical one that follows from them.",
        measured_on(swept),
        ([heading(2, _title(sweep)), sweep.section] for sweep in sweeps),
    )


def _title(sweep: Sweep) -> Text:
    return say("`{}` `{}`", sweep.workload, sweep.variant)


def _usual_loss(sweep: Sweep) -> Cell:
    return "cannot launch" * sweep.has_usual if sweep.usual_loss is None else sweep.usual_loss or "nothing"


def _conclusion(sweeps: Sequence[Sweep], where: Text) -> Text:
    losses = [sweep.usual_loss for sweep in sweeps if sweep.usual_loss is not None]
    if not losses:
        return say("**{} swept on {}.**", plural(len(sweeps), "kernel"), where)
    level = f"{losses.count(0)} of {plural(len(losses), 'kernel')}"
    most = max(sweeps, key=lambda sweep: sweep.usual_loss or 0)
    return sentences(
        say("**On {}, the usual block (256, or 16×16) is the best or ties with it for {}.**", where, level),
        say("At most it loses {}, in {}.", percent(most.usual_loss), _title(most)) if most.usual_loss else "",
    )
