"""The fresh process in which a workload runs: `python -m gapline.harness.worker ANSWER.json`.

Each line of its input is a request in JSON, which it answers by writing that file.
"""

import importlib.util
import json
import os
import sys
import traceback
from pathlib import Path
from typing import Any

import psutil

from gapline.base import files
from gapline.base.errors import GaplineError, WorkloadFailed, WorkloadSkipped
from gapline.capture import driver, jobs
from gapline.harness import device, faults
from gapline.harness.session import Session
from gapline.harness.timing import Pace
from gapline.harness.workload import Workload

_LIBRARIES = ("numpy", "cupy", "numba", "numba_cuda", "torch", "triton")
_GROWTH = 3  # of a loaded process, by its outputs and the float64 reference


def load(script: Path) -> Workload:
    """Imports a script as `python script` would find its helpers, and returns its workload."""
    sys.path[0], sys.argv = str(script.parent), [str(script)]
    # A real module, since Numba's disk cache and Triton look their kernels up by its name.
    spec = importlib.util.spec_from_file_location(f"gapline_workload_{script.stem}", script)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except GaplineError as error:
        raise WorkloadFailed(str(error)) from error
    found = {value for value in vars(module).values() if isinstance(value, Workload)}
    if len(found) != 1:
        raise WorkloadFailed(
            f"{script.name} must hold one gapline.Workload, and holds {len(found)}. A helper's name starts with _."
        )
    return found.pop()


class _Tasks:
    """What the process can be asked to do, starting with `load`."""

    script: Path
    traced = False

    def load(self, script: str, choice: dict[str, Any], warm_up_cpu: bool) -> dict[str, Any]:
        """Also tells how many processes can get this far and wait, with no harm to the one that measures."""
        self.script = Path(script)
        self._session = Session(load(self.script), **choice)
        if warm_up_cpu:
            self._session.warm_up_cpu()
        room_for = psutil.virtual_memory().available // (_GROWTH * psutil.Process().memory_info().rss) - 1
        return {"uses_gpu": self._session.uses_gpu, "room_for": 0 if device.is_in_use() else max(0, room_for)}

    def check(self) -> dict[str, Any]:
        checked = self._session.check()
        loaded = {name: getattr(sys.modules.get(name), "__version__", None) for name in _LIBRARIES}
        return checked | {"libraries": {name: str(version) for name, version in loaded.items() if version}}

    def warm_up_gpu(self, verified: list[str]) -> dict[str, Any]:
        self._session.warm_up_gpu(verified)
        return {}

    def time(self, process: int, paces: dict[str, Any] | None = None) -> dict[str, Any]:
        return self._session.time(process, _paces(paces) if paces else None)

    def run_once(self, labels: list[str]) -> dict[str, Any]:
        self.traced = True
        self._session.run_once(labels)
        return {}

    def trace(self, paces: dict[str, Any]) -> dict[str, Any]:
        from gapline.capture.probe import lines

        self.traced = True
        self._session.trace(_paces(paces), lambda: lines.install(self.script.parent))
        return {}


def _paces(sent: dict[str, Any]) -> dict[str, Pace]:
    return {label: Pace(*pace) for label, pace in sent.items()}


def _answer(tasks: _Tasks, task: str, **arguments: Any) -> dict[str, Any]:
    try:
        return getattr(tasks, task)(**arguments)
    except (GaplineError, WorkloadFailed, WorkloadSkipped) as error:
        return {"raised": type(error).__name__, "reason": str(error)}
    except Exception as error:
        if reason := faults.missing_package(error):
            return {"raised": WorkloadSkipped.__name__, "reason": reason}
        if problem := _set_up_problem(error):
            return {"raised": GaplineError.__name__, "reason": problem}
        traceback.print_exc()
        return {"raised": WorkloadFailed.__name__, "reason": faults.crash(error, tasks.script.parent)}


def _set_up_problem(error: Exception) -> str | None:
    """Why the machine, and not the workload, is at fault when the script's own imports fail."""
    if not isinstance(error, ImportError):
        return None
    try:
        if (error.name or "").startswith(("cupy", "numba", "cuda")) or "CuPy" in str(error):
            device.cupy()
            if isinstance(error, ModuleNotFoundError) and error.name in ("numba", "cuda", "cuda.core"):
                return f"{error}. {driver.cupy_hint()}"
    except GaplineError as problem:
        return str(problem)
    return None


def _serve(answer: Path) -> None:
    requests, tasks = os.fdopen(os.dup(0), "rb"), _Tasks()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # the requests are not the workload's to read
    for request in map(json.loads, requests):
        if request["task"] == "exit":
            break
        answered = _answer(tasks, **request)
        sys.stdout.flush()
        files.write_json(answer, answered)
    if not tasks.traced:  # nsys needs an orderly exit. Elsewhere, unloading the libraries only takes time
        os._exit(0)


if __name__ == "__main__":
    jobs.end_with_starter()
    _serve(Path(sys.argv[1]))
