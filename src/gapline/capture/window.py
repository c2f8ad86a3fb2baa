"""Which part of a run is captured."""

import re
from dataclasses import dataclass

from gapline.base.errors import GaplineError


@dataclass(frozen=True)
class Window:
    delay_s: int = 0  # nsys takes whole seconds only
    duration_s: int | None = None
    nvtx_range: str | None = None
    profiler_api: bool = False
    stop: bool = False  # the program, once the capture is over
    steps: int | None = None
    step_line: str | None = None

    def __post_init__(self) -> None:
        if self.delay_s < 0 or (self.duration_s is not None and self.duration_s <= 0):
            raise GaplineError("The delay must be 0 seconds or more, and the duration more than 0.")
        if self.nvtx_range == "":
            raise GaplineError("The range to capture needs a name.")
        if '"' in (self.nvtx_range or ""):
            raise GaplineError("nsys cannot find a range whose name holds a double quote. Rename the range.")
        if bool(self.delay_s) + bool(self.nvtx_range) + self.profiler_api > 1:
            raise GaplineError("A capture starts in one way: after a delay, at a range, or at cudaProfilerStart.")
        if self.steps is not None and self.steps < 1:
            raise GaplineError("The number of steps must be 1 or more.")
        if self.steps and (self.delay_s or self.duration_s or self.nvtx_range or self.profiler_api):
            raise GaplineError("A capture by steps starts and ends by itself, so it takes no delay, duration or range.")
        if self.step_line is not None and not self.steps:
            raise GaplineError("The step's line is only of use with a number of steps. Add --steps 10.")
        if self.step_line is not None and not re.fullmatch(r".+:[1-9][0-9]{0,8}", self.step_line):
            raise GaplineError(f"The step's line must be like train.py:42, and not {self.step_line!r}.")

    @property
    def flags(self) -> list[str]:
        if self.steps:
            return ["--capture-range=nvtx", "--nvtx-capture=capture@gapline", "--capture-range-end=stop"]
        flags = [f"--delay={self.delay_s}"] if self.delay_s else []
        if self.duration_s:
            flags.append(f"--duration={self.duration_s}")
        if self.nvtx_range:
            name = re.sub(r"[@\\]", r"\\\g<0>", self.nvtx_range)
            flags += ["--capture-range=nvtx", f"--nvtx-capture={name}@*"]
        if self.profiler_api:
            flags.append("--capture-range=cudaProfilerApi")
        if self.nvtx_range or self.profiler_api:
            flags.append(f"--capture-range-end={'stop-shutdown' if self.stop else 'stop'}")
        return flags

    @property
    def environment(self) -> dict[str, str]:
        """Without this, only a registered string opens a capture."""
        return {"NSYS_NVTX_PROFILER_REGISTER_ONLY": "0"} if self.nvtx_range else {}

    @property
    def why_unopened(self) -> str | None:
        if self.nvtx_range:
            return f"the program never opened an NVTX range called {self.nvtx_range!r}"
        if self.profiler_api:
            return "the program never called cudaProfilerStart"
        return f"the program ended within the delay of {self.delay_s} s" if self.delay_s else None
