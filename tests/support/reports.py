"""Reports as data, and small programs that give one a finding."""

import gapline
from gapline.report.blocks import Table
from gapline.report.explorer.build import explorer
from gapline.report.record import find
from gapline.report.timeline.recorded import timeline_of
from gapline.report.trace_report import trace_report
from gapline.trace.source_lines import SourceLines


def waiting(machine, name="loop", location="a.py:2", **fault):
    with machine.range(name):
        for _ in range(30):
            machine.host(40)
            machine.launch(50, name=name, **fault)
            machine.line(location)
            machine.sync()


def report_on(trace, source=None, name=""):
    line_text = SourceLines(trace, source).text if source else lambda _: ""
    return trace_report(gapline.diagnose(trace), name, line_text)


def explored_from(diagnosis, most_events=1e6, line_text=lambda _: ""):
    return explorer(diagnosis, timeline_of(diagnosis), line_text, most_events)


def cells(blocks, heading):
    """The cells of the first column that has this heading."""
    return next(each.cells for table in find(Table, blocks) for each in table.columns if each.heading == heading)


def rows_of(view, label=""):
    """The rows of events in the tracks whose labels have some words."""
    return [row for group in view.groups for track in group.tracks if label in track.label for row in track.rows]
