"""The fresh process in which a workload runs: `python -m gapline.harness ANSWER.json`.

Each line of its input is a request in JSON, which it answers by writing that file.
"""

import importlib.util
import json
import os
import sys
import traceback
from pathlib import Path
from typing import Any

from gapline.base import files
from gapline.base.errors import GaplineError, WorkloadFailed, WorkloadSkipped
from gapline.capture import driver
from gapline.capture.probe import kernels
from gapline.harness import device, faults, memory
from gapline.harness.session import Session
from gapline.harness.timing import Pace
from gapline.harness.workload import Workload

Answer = dict[str, Any]

_LIBRARIES = ("numpy", "cupy", "numba", "numba_cuda", "torch", "triton")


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

    def load(self, script: str, choice: dict[str, Any], noted: str = "") -> Answer:
        """`noted` is the folder for `note_kernels`, which must have seen the workload compile."""
        self.script = Path(script)
        if noted:
            kernels.start(self.script.parent, Path(noted)).rest()
        self._session = Session(load(self.script), **choice)
        return {}

    def make_inputs(self) -> Answer:
        input_bytes, use = self._session.input_bytes(), self._session.memory_use()
        return {"room_for": memory.room_for(input_bytes, use), "memory": use}

    def check(self) -> Answer:
        workload = self._session.check()
        loaded = {name: getattr(sys.modules.get(name), "__version__", None) for name in _LIBRARIES}
        libraries = {name: str(version) for name, version in loaded.items() if version}
        return {"workload": workload, "libraries": libraries, "memory": self._session.memory_use()}

    def warm_up(self, begin_at: float, cpu_too: bool) -> Answer:
        self._session.warm_up(begin_at, cpu_too)
        return {"memory": self._session.memory_use()}

    def time(self, process: int, paces: dict[str, Any] | None) -> Answer:
        return self._session.time(process, _paces(paces) if paces else None) | {"memory": self._session.memory_use()}

    def note_kernels(self, labels: list[str]) -> Answer:
        assert kernels.watcher
        self._session.note_kernels(labels, kernels.watcher)
        return {}

    def run_once(self, labels: list[str]) -> Answer:
        self.traced = True
        self._session.run_once(labels)
        return {}

    def trace(self, paces: dict[str, Any]) -> Answer:
        from gapline.capture.probe import lines

        self.traced, folder = True, self.script.parent
        # The project's own packages too, named as a recording names its sources.
        self._session.trace(_paces(paces), lambda: lines.install(folder.parent, named_from=folder))
        return {}

    def end_capture(self) -> Answer:
        if driver.first_gpu():
            device.end_capture()
        return {}


def _paces(sent: dict[str, Any]) -> dict[str, Pace]:
    return {label: Pace(*pace) for label, pace in sent.items()}


def _answer(tasks: _Tasks, task: str, **arguments: Any) -> Answer:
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


def serve(answer: Path) -> None:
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
