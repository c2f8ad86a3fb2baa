"""The profilers that can start and stop in a process that is already running."""

import os
import shlex
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import quote

from gapline.base.errors import GaplineError
from gapline.capture import driver, nsys
from gapline.capture.probe import nvtx

_SESSION = "NSYS_PROFILING_SESSION_ID"
# Where CUDA is in use, `nsys start` can return before the process records, and the first steps are lost.
_NSYS_LAG_S = 0.5
UNDER_NSYS = (sys.executable, "-m", "gapline.capture.nsys_session")  # the words that go before a command


class NoRecorder(GaplineError):
    """This process must be started again, under nsys."""


class Recorder:
    """Both ends of a recording must be on one thread."""

    name: str

    def start(self, folder: Path) -> None:
        raise NotImplementedError

    def stop(self) -> Path:
        """Gives the trace, which is in the folder."""
        raise NotImplementedError

    def forget(self) -> None:
        """In a forked child, such as a DataLoader's worker, where nothing would ever stop it."""
        nvtx.divert(None)

    @contextmanager
    def giving_way(self, stop: Callable[[], None]) -> Iterator[None]:
        """Meanwhile, `stop` is called before the user's code starts a profiler that cannot run beside this one."""
        yield


class NsysSession(Recorder):
    """For a process that `nsys launch` started."""

    name = "nsys"

    def start(self, folder: Path) -> None:
        self._report = folder.absolute() / "trace.nsys-rep"
        self._order("start", *nsys.RECORDING, nsys.output_flag(self._report))
        time.sleep(_NSYS_LAG_S)

    def stop(self) -> Path:
        self._order("stop")
        nsys.require_report(self._report)
        return self._report

    def _order(self, order: str, *flags: str) -> None:
        # With this process's environment, nsys would be profiled too.
        environment = {name: os.environ[name] for name in ("PATH", "HOME", "LD_LIBRARY_PATH") if name in os.environ}
        environment["TMPDIR"] = os.environ.get("NSYS_AGENT_TMP_DIR", "/tmp")
        command = [str(nsys.program()), order, f"--session={os.environ[_SESSION]}", *flags]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, start_new_session=True)
        if done.returncode:
            raise GaplineError(f"nsys could not {order} recording: {(done.stderr or done.stdout).strip()[-300:]}")


class TorchProfiler(Recorder):
    """It listens to CUPTI, so it sees the work of CuPy, Numba and Triton too."""

    name = "torch.profiler"
    _starting = False

    def start(self, folder: Path) -> None:
        torch, self._path = import_module("torch"), folder / "trace.json"
        if torch.autograd._profiler_enabled():
            raise GaplineError("torch.profiler is recording already. Stop it first.")
        waits = torch._C._profiler._ExperimentalConfig(enable_cuda_sync_events=True)
        self._profile = torch.profiler.profile(record_shapes=True, experimental_config=waits)
        self._starting = True
        try:
            with warnings.catch_warnings(action="ignore"):  # of schedules, which are not in use
                self._profile.start()
        finally:
            self._starting = False
        _mark_with(torch._C._profiler._RecordFunctionFast)

    def stop(self) -> Path:
        nvtx.divert(None)
        self._profile.stop()
        self._profile.export_chrome_trace(str(self._path))
        del self._profile
        return self._path

    def forget(self) -> None:
        super().forget()
        import_module("torch").autograd._enable_record_function(False)

    @contextmanager
    def giving_way(self, stop: Callable[[], None]) -> Iterator[None]:
        """A second recording inside the first kills the process."""
        profile = import_module("torch.autograd.profiler").profile
        prepare = profile._prepare_trace

        def prepare_alone(other: Any) -> Any:
            if not self._starting:
                stop()
            return prepare(other)

        profile._prepare_trace = prepare_alone
        try:
            yield
        finally:
            profile._prepare_trace = prepare


class JaxProfiler(Recorder):
    name = "jax.profiler"

    def start(self, folder: Path) -> None:
        profiler, self._path = import_module("jax.profiler"), folder / "trace"
        options = profiler.ProfileOptions()
        options.python_tracer_level = 0  # it slows every call, and the probe's marks have the lines
        try:
            profiler.start_trace(self._path, profiler_options=options)
        except RuntimeError as error:
            raise GaplineError(f"jax.profiler did not start: {error}") from None
        _mark_with(profiler.TraceAnnotation)

    def stop(self) -> Path:
        nvtx.divert(None)
        import_module("jax.profiler").stop_trace()
        return self._path


def _mark_with(new_range: Callable[[str], AbstractContextManager[Any]]) -> None:
    """These profilers have no marks, so each is an empty range, which `trace_tables.probe_marks` turns back."""

    def prepare(domain: str, text: str) -> Callable[[], None]:
        name = f"gapline-mark/{domain}/{quote(text, safe='', errors='replace')}"

        def mark() -> None:
            with new_range(name):
                pass

        return mark

    nvtx.divert(prepare)


def recorder() -> Recorder:
    """With no GPU, any of them records the host alone."""
    if _SESSION in os.environ:
        return NsysSession()
    # JAX is never imported for this, as it takes most of the GPU's memory.
    if "jax" in sys.modules and not ("torch" in sys.modules and _torch_sees_the_gpu()):
        return JaxProfiler()
    if find_spec("torch") and _torch_sees_the_gpu():
        return TorchProfiler()
    raise NoRecorder(
        "Recording needs PyTorch with CUDA to be installed, or JAX to be imported, or else nsys to have started this "
        f"process. For that, put this before its command: {shlex.join(UNDER_NSYS)}"
    )


def _torch_sees_the_gpu() -> bool:
    return driver.first_gpu() is None or import_module("torch").cuda.is_available()
