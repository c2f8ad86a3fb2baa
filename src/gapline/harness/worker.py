"""The fresh process in which a workload runs: `python -m gapline.harness.worker REQUEST.json ANSWER.json`."""

import importlib.util
import os
import sys
import traceback
from pathlib import Path
from typing import Any

from gapline.base import files
from gapline.base.errors import GaplineError, WorkloadFailed, WorkloadSkipped
from gapline.capture import driver, jobs
from gapline.harness import device, faults
from gapline.harness.session import Session
from gapline.harness.timing import Pace
from gapline.harness.workload import Workload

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


def _serve(request: dict[str, Any]) -> dict[str, Any]:
    script, task = Path(request["script"]), request["task"]
    session = Session(load(script), **request["choice"])
    answer: dict[str, Any] = {}
    if paces := request.get("paces"):
        session.paces = {label: Pace(*pace) for label, pace in paces.items()}
    else:
        answer = {"workload": session.check(calibrate=task == "time"), "paces": session.paces}
        loaded = {name: getattr(sys.modules.get(name), "__version__", None) for name in _LIBRARIES}
        answer["libraries"] = {name: str(version) for name, version in loaded.items() if version}
    if task == "trace":
        from gapline.capture.probe import lines

        session.trace(lambda: lines.install(script.parent))
    elif task == "time":
        if paces:
            session.warm_up()
        answer |= session.time(request["process"])
    return answer


def _answer(request: dict[str, Any]) -> dict[str, Any]:
    try:
        return _serve(request)
    except (GaplineError, WorkloadFailed, WorkloadSkipped) as error:
        return {"raised": type(error).__name__, "reason": str(error)}
    except Exception as error:
        if reason := faults.missing_package(error):
            return {"raised": WorkloadSkipped.__name__, "reason": reason}
        if problem := _set_up_problem(error):
            return {"raised": GaplineError.__name__, "reason": problem}
        traceback.print_exc()
        return {"raised": WorkloadFailed.__name__, "reason": faults.crash(error, Path(request["script"]).parent)}


def _set_up_problem(error: Exception) -> str | None:
    """Why the machine, and not the workload, is at fault when the script's own imports fail."""
    if not isinstance(error, ImportError):
        return None
    try:
        if (error.name or "").startswith(("cupy", "numba", "cuda")) or "CuPy" in str(error):
            device.cupy()
            if isinstance(error, ModuleNotFoundError) and error.name in ("numba", "cuda", "cuda.core"):
                return f"{error}. {driver.cupy_cure()}"
    except GaplineError as problem:
        return str(problem)
    return None


if __name__ == "__main__":
    jobs.end_with_starter()
    asked = files.read_json(Path(sys.argv[1]))
    files.write_json(Path(sys.argv[2]), _answer(asked))
    if asked["task"] != "trace":  # nsys needs an orderly exit. Elsewhere, unloading the libraries only takes time
        sys.stdout.flush()
        os._exit(0)
