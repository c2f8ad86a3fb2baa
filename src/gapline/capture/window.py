"""Which part of a run is captured."""

from dataclasses import dataclass

from gapline.base.errors import GaplineError


@dataclass(frozen=True)
class Window:
    delay_s: int = 0  # nsys takes whole seconds only
    duration_s: int | None = None
    nvtx_range: str | None = None
    profiler_api: bool = False
    stop: bool = False  # the program, once the capture is over

    def __post_init__(self) -> None:
        if self.delay_s < 0 or (self.duration_s is not None and self.duration_s <= 0):
            raise GaplineError("The delay must be 0 seconds or more, and the duration more than 0.")
        if self.nvtx_range == "":
            raise GaplineError("The range to capture needs a name.")
        if bool(self.delay_s) + bool(self.nvtx_range) + self.profiler_api > 1:
            raise GaplineError("A capture starts in one way: after a delay, at a range, or at cudaProfilerStart.")

    @property
    def flags(self) -> list[str]:
        flags = [f"--delay={self.delay_s}"] if self.delay_s else []
        if self.duration_s:
            flags.append(f"--duration={self.duration_s}")
        if self.nvtx_range:
            name = self.nvtx_range.replace("@", r"\@")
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
