"""Whether a changed program's results are those of the unchanged one.

The yardstick is the program itself. It is run twice as it is, and once with its first state nudged in the last digits.
How far those runs drift apart is how far rounding may move each result.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gapline.capture.probe.results import IN_CLOSURE
from gapline.experiments.printing import first_difference
from gapline.experiments.results import Moment, Results

_MARGIN = 8  # times the drift. Two draws of one noise seldom differ by more, and a real mistake by far more
_BEYOND_DOUBT = 10  # times the tolerance. Less than that must show at two moments
_MEANINGLESS = 0.25  # a result that rounding moves by this share says nothing
_LEAST_TOLD = 0.25  # of the arrays that depend on the program's state. Its inputs agree whatever an edit does
_TIME_OF_DAY = re.compile(r"\d{2}[-_:.]?\d{2}[-_:.]?\d{2}")
_MAY_DIFFER_IN_FORM = (b"PK", b"\x80", b"\0")  # an archive, a pickle, or a file of which only the size is kept

Summary = dict[str, Any]


class Agreement(NamedTuple):
    objection: str  # empty if they agree
    identical: bool = False
    compared: int = 0  # how many results the steps produce or change


def distance(one: Summary, other: Summary) -> float:
    """The largest difference of a block, as a share of a usual block's size."""
    if one["size"] != other["size"] or (one["size"] > 1 and one["precision"] != other["precision"]):
        return math.inf
    if one["blocks"] == other["blocks"]:
        return 0
    first, second = (np.frombuffer(bytes.fromhex(each["blocks"])).reshape(2, -1) for each in (one, other))
    finite = np.isfinite(first) & np.isfinite(second)
    if not np.array_equal(first[~finite], second[~finite], equal_nan=True):
        return math.inf
    if not (apart := float(np.abs(first[finite] - second[finite]).max(initial=0))):
        return 0
    sums, norms = (max(_root_mean_square(each[row][finite[row]]) for each in (first, second)) for row in (0, 1))
    return apart / (norms or sums or apart)  # the squares of tiny numbers are zero, and those of huge ones not finite


def _root_mean_square(values: Any) -> float:
    return math.hypot(*values) / math.sqrt(len(values) or 1)


def _floor(precision: float) -> float:
    """Half of the digits, or for a type that has few, its last two bits."""
    return min(math.sqrt(precision), 4 * precision if precision > 1e-4 else 1)


def _variable(path: str) -> tuple[str, str]:
    """The way to the last variable in it, which may be one of a closure, and that variable's name."""
    closure, mark, rest = path.rpartition(IN_CLOSURE) if IN_CLOSURE in path else path.partition(":")
    return closure + mark, rest.partition(".")[0]


@dataclass
class Reference:
    first: Results
    again: Results
    nudged: Results
    marked: Results = field(default_factory=Results)  # run only if nothing else tells what the steps write

    @cached_property
    def moments(self) -> list[str]:
        """Those that both plain runs reached. Its end counts only if that was a good one."""
        ended = self.first.ended and self.again.ended
        both = [name for name in self.first.moments if name in self.again.moments]
        last = max((at for at, name in enumerate(both) if name.startswith("step")), default=-1)
        return both if ended else both[: last + 1]

    @property
    def last_step(self) -> int | None:
        """Where a candidate may stop, if the reference did not end."""
        whole = self.first.ended and self.again.ended
        return None if whole or not self.moments else self.first.moments[self.moments[-1]]["step"]

    def _drift(self, run: Results, moment: str, path: str) -> float:
        if moment not in run.moments:
            return 0
        other = run.moments[moment]["values"].get(path)
        return distance(self.first.moments[moment]["values"][path], other) if other else math.inf

    def _drifts(self, moment: str) -> dict[str, float]:
        paths = self.first.moments[moment]["values"]
        return {path: max(self._drift(run, moment, path) for run in (self.again, self.nudged)) for path in paths}

    @cached_property
    def _tolerances(self) -> dict[str, dict[str, float]]:
        """Of each result at each moment. It is infinite for one that rounding moves too far.

        One number may drift little by chance. So it gets what arrays usually do, and its own drift at the next moment.
        """
        drifts = [self._drifts(moment) for moment in self.moments]
        tolerances, worst_so_far = {}, defaultdict[str, float](float)
        for moment, now, later in zip(self.moments, drifts, [*drifts[1:], drifts[-1]], strict=True):
            values, tolerances[moment] = self.first.moments[moment]["values"], dict[str, float]()
            usual = _usual(drift for path, drift in now.items() if values[path]["size"] > 1)
            for path, summary in values.items():
                ahead = later.get(path, 0) if summary["size"] == 1 else 0
                worst = worst_so_far[path] = max(worst_so_far[path], now[path], ahead)
                is_exact = not (summary["precision"] or worst)
                tolerance = 0 if is_exact else max(_floor(summary["precision"]), _MARGIN * max(worst, usual))
                tolerances[moment][path] = tolerance if tolerance < _MEANINGLESS else math.inf
        return tolerances

    @property
    def tells_nothing(self) -> bool:
        """Though it ran."""
        return bool(self.moments) and not any(
            self._tells(name, path, tolerance)
            for name in self.moments[1:]
            for path, tolerance in self._tolerances[name].items()
        )

    def agreement(self, candidate: Results, retired: frozenset[str]) -> Agreement:
        if objection := self._why_not_comparable(candidate):
            return Agreement(objection)
        excesses, identical, telling, sensitive = Counter[str](), True, set[str](), set[str]()
        counted = [name for name in self.moments if candidate.replays_by(name) > self.first.replays_by(name)]
        counted = counted or self.moments[1:]  # a graph's results count only once it has been replayed
        for name, path, apart, tolerance in self._differences(candidate, retired):
            identical &= not apart or (tolerance == math.inf and bool(self._drift(self.again, name, path)))
            if apart > tolerance:
                excesses[path] += 1
                if apart > _BEYOND_DOUBT * tolerance or excesses[path] > 1 or name == self.moments[-1]:
                    return Agreement(_difference(name, path, apart, tolerance))
            if name in counted and self._tells(name, path, min(tolerance, _MARGIN * apart)):
                telling.add(path)
            sensitive |= {path} & self._sensitive
        if not telling or len(telling & sensitive) < _LEAST_TOLD * len(sensitive):
            return Agreement(
                "its results cannot be compared, as the steps keep none, or rounding moves them as far as the steps do"
            )
        objection = next(self._outputs(candidate, identical), "")
        return Agreement(objection and f"its results differ: {objection}", identical, len(telling))

    def _why_not_comparable(self, candidate: Results) -> str:
        if not self.moments:
            how = self.first.failure or "ran no step"
            return f"its results cannot be compared, as the unchanged program {how} with its loops cut short"
        missing = [name for name in self.moments if name not in candidate.moments]
        if missing and not candidate.failure:
            return f"it then does not come to {_when(missing[0])}"
        should_have_ended = self.last_step is None and not candidate.ended
        return f"the program then {candidate.failure}" if missing or should_have_ended else ""

    def _differences(self, candidate: Results, retired: frozenset[str]) -> Iterator[tuple[str, str, float, float]]:
        """An edit may do away with a variable, but not with a part of one."""
        for name in self.moments:
            own, theirs = self.first.moments[name]["values"], candidate.moments[name]["values"]
            present, in_loop = set(map(_variable, theirs)), name.startswith("step")
            for path, tolerance in self._tolerances[name].items():
                variable = _variable(path)
                out_of_date = variable[1] in retired or (in_loop and f"{variable[1]} in the loop" in retired)
                if (variable in present or name.startswith("save")) and not out_of_date:
                    yield name, path, distance(own[path], theirs[path]) if path in theirs else math.inf, tolerance

    @cached_property
    def _sensitive(self) -> set[str]:
        """The arrays that rounding moves, and that the steps change."""
        start, last = self.first.moments[self.moments[0]]["values"], self._last_step_moment
        values, drifts = self.first.moments[last]["values"], self._drifts(last)
        moved = (path for path, drift in drifts.items() if 0 < drift < math.inf and values[path]["size"] > 1)
        return {path for path in moved if path not in start or distance(start[path], values[path])}

    @property
    def _last_step_moment(self) -> str:
        return [each for each in self.moments if each.startswith("step")][-1]

    def _tells(self, name: str, path: str, doubt: float) -> bool:
        """Whether the steps have made or changed it, by more than it is in doubt, and it is no mere count."""
        start, now = (self.first.moments[each] for each in (self.moments[0], name))
        summary, before = now["values"][path], start["values"].get(path)
        is_count = summary["size"] == 1 and not summary["precision"]
        change = min(distance(before, summary), 1) if before else 1
        return not is_count and (change > 2 * doubt if change else doubt < 1 and self._is_written_anew(name, path))

    def _is_written_anew(self, name: str, path: str) -> bool:
        """Steps that write what a warm-up has left there change it only in a run whose first state was changed."""
        for run in (self.nudged, self.marked):
            start, now = (run.moments.get(each, {}).get("values", {}).get(path) for each in (self.moments[0], name))
            if start and now and distance(start, now):
                return True
        return False

    def _outputs(self, candidate: Results, identical: bool) -> Iterator[str]:
        runs, last = (self.first, self.again, self.nudged, candidate), self.moments[-1]
        noise = _MARGIN * self._late_drift
        texts = [run.printed if self.last_step is None else run.printed[: _offset(run, last)] for run in runs]
        if difference := first_difference(texts, noise):
            yield f"line {difference} of what it prints"
        for name in self._lasting_files if self.last_step is None else ():
            if name not in candidate.files:
                yield f"it does not write {name}"
                continue
            first, again, _, theirs = contents = [run.files[name] for run in runs]
            if b"\0" not in first:
                if difference := first_difference(contents, noise):
                    yield f"line {difference} of {name}"
            elif identical and first == again != theirs and not first.startswith(_MAY_DIFFER_IN_FORM):
                yield f"the content of {name}"

    @property
    def _lasting_files(self) -> list[str]:
        """Those that each run writes under the same name."""
        in_all = (name for name in self.first.files if name in self.again.files and name in self.nudged.files)
        return [name for name in in_all if not _TIME_OF_DAY.search(name)]

    @cached_property
    def _late_drift(self) -> float:
        name = self._last_step_moment
        values = self.first.moments[name]["values"]
        return _usual(self._drift(self.nudged, name, path) for path in values if values[path]["size"] > 1)


def _usual(drifts: Iterable[float]) -> float:
    return float(np.median([each for each in drifts if 0 < each < 1] or [0]))


def _difference(moment: str, path: str, apart: float, tolerance: float) -> str:
    how = "in its shape or type"
    if apart < math.inf:
        how = f"by {apart:.2g} of its size, where rounding explains {tolerance:.1g}"
    return f"its results differ: at {_when(moment)}, {_shown(path)} differs {how}"


def _offset(run: Results, moment: str) -> int | None:
    found: Moment = run.moments.get(moment, {})
    return found.get("printed")


def _when(moment: str) -> str:
    return {"end": "its end"}.get(moment) or moment.replace("save", "its save number")


def _shown(path: str) -> str:
    """A key may be anything of the user's, so only the plain start of a path is shown."""
    if path.startswith("what"):
        return "what it saves"
    name = _variable(path)[1]
    return "a call's result" if name.startswith("_result") else f"`{name}`"
