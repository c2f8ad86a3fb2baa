"""gapline's side of a capture by steps: it hears from the probes, and opens and closes the capture for them."""

import json
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from gapline.base.units import duration

_FIRST_REMINDER_S = 30
_STRAGGLER_S = 20  # how long the first process to finish its steps waits for the others


@dataclass
class Message:
    subject: str
    facts: dict[str, Any]
    channel: socket.socket

    def answer(self, yes: bool = True) -> None:
        """Until then, the probe's thread stands still."""
        with self.channel, suppress(OSError):
            self.channel.sendall(b"y" if yes else b"n")


def receive(listener: socket.socket) -> Message:
    channel = listener.accept()[0]
    with channel.makefile("rb") as lines:
        facts = json.loads(lines.readline() or '{"subject": "nothing"}')  # it was killed as it connected
    return Message(facts.pop("subject"), facts, channel)


@dataclass
class Steps:
    listener: socket.socket
    wanted: int
    named_line: str | None
    say: Callable[[str], None]
    heard: dict[str, dict[str, Any]] = field(default_factory=dict)  # the latest facts of each subject
    opened: bool = False
    closed: bool = False
    _unfinished: int = 0
    _finished: list[Message] = field(default_factory=list)
    _close_by: float = float("inf")
    _began: float = field(default_factory=time.monotonic)
    _remind_after_s: float = _FIRST_REMINDER_S

    def hear(self, open_capture: Callable[[], None]) -> None:
        message = receive(self.listener)
        subject, facts = message.subject, message.facts
        if subject not in self.heard or facts.get("line") != self.heard[subject].get("line"):
            self._announce(subject, facts)
        self.heard[subject] = facts
        if subject == "open" and not self.closed:
            if not self.opened:
                open_capture()
            self.opened, self._unfinished = True, self._unfinished + 1
        elif subject == "close" and not self.closed:
            self._unfinished -= 1
            if not facts["exiting"]:  # or else nsys closes the capture itself
                self._finished.append(message)
                self._close_by = min(self._close_by, time.monotonic() + _STRAGGLER_S)
                return
        message.answer(not self.closed)

    @property
    def done(self) -> bool:
        return bool(self._finished) and (not self._unfinished or time.monotonic() > self._close_by)

    def release(self) -> None:
        """Lets the program run on, once the capture is closed."""
        self.closed = True
        while self._finished:
            self._finished.pop().answer()

    def remind(self) -> None:
        if not self.opened and (waited := time.monotonic() - self._began) > self._remind_after_s:
            self._remind_after_s *= 4
            self.say(f"still waiting for steady steps after {waited:.0f} s. {self.why_none}")

    def _announce(self, subject: str, facts: dict[str, Any]) -> None:
        if subject == "found":
            self.say(f"a step is one iteration of the loop at {facts['line'].removeprefix('@')}.")
        elif subject == "timed":
            mean = sum(facts["step_ns"]) / len(facts["step_ns"])
            self.say(f"with tracing off it takes {duration(mean)}, over {facts['steps']} steps. Tracing {self.wanted}.")
        elif subject == "alone":
            self.say("not all ranks were heard from, so they may trace different steps. Give them one shared --out.")
        elif subject == "failed":
            self.say(f"the search for steps failed, and the program runs on without it: {facts['error']}")

    @property
    def why_none(self) -> str:
        """Why no step has been traced, and what to do."""
        whole = "leave out --steps to capture the whole run"
        if "failed" in self.heard:
            return f"The search for steps failed. To do without it, {whole}."
        if "started" not in self.heard:
            return (
                "No Python 3.11 or later has loaded gapline's probe. A launcher must add to PYTHONPATH and not replace "
                f"it, and python must run without -I, -E and -S. For any other program, {whole}."
            )
        if found := self.heard.get("found"):
            return (
                f"The loop at {found['line'].removeprefix('@')} has not run long enough to be timed. Let it run for "
                f"150 steps or 3 s, name another loop with --step-line FILE:LINE, or {whole}."
            )
        if self.named_line:
            return f"No loop has run {self.named_line}. Give --step-line a line of code in the loop, or {whole}."
        if seen := self.heard.get("seen"):
            return (
                f"The longest loop, at {seen['line'].removeprefix('@')}, ran {seen['iterations']:,} times, and did not "
                f"look like steps of GPU work. Name the step's loop with --step-line FILE:LINE, or {whole}."
            )
        return f"No Python loop has been seen to use the GPU. Name one with --step-line FILE:LINE, or {whole}."

    @property
    def shortfall(self) -> str | None:
        """What a capture lacks, if it was cut short."""
        counts = self.heard.get("close")
        if counts is None:
            return "the program ended in the middle of the capture, so its last steps may be missing."
        if counts["whole"]:
            return None
        lines = "" if counts["attributed"] else " and none was attributed, so findings have no lines"
        return (
            f"the loop ended early: {counts['traced']} of {self.wanted} steps were traced{lines}. Ask for fewer steps, "
            "or let it run for longer. If it only warms up, name the main loop with --step-line FILE:LINE."
        )
