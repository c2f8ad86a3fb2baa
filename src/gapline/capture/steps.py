"""gapline's side of a capture by steps: it hears from the probes, answers them, and tells the user."""

import json
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from gapline.base.errors import GaplineError
from gapline.base.units import duration
from gapline.capture.probe import channel

NO_PROBE = (
    "No Python 3.11 or later loaded gapline's probe. A launcher must add to PYTHONPATH, and not replace it, and "
    "python must run without -I, -E and -S."
)
_FIRST_REMINDER_S = 30  # most programs have loaded by then
_LONGEST_WATCH_S, _LONGEST_WATCH_IN_STEPS = 30, 200  # a step that is observed can take 30 times as long
_FEWEST_LIKELY_STEPS = 10  # that were counted, which may be only a loop's last ones
_STRAGGLER_S = 20  # how long the first process to finish its steps waits for the others


@dataclass
class Message:
    subject: str
    facts: dict[str, Any]
    caller: socket.socket

    def answer(self, yes: bool = True) -> None:
        """Until then, the probe's thread stands still."""
        with self.caller, suppress(OSError):
            self.caller.sendall(b"y" if yes else b"n")


@dataclass
class Steps:
    listener: socket.socket
    wanted: int
    named_line: str | None
    say: Callable[[str], None]
    heard: dict[str, dict[str, Any]] = field(default_factory=dict)  # the latest facts of each subject
    closed_at: float | None = None
    interrupted: bool = False  # by a signal, such as Ctrl-C
    notes: dict[int, str] = field(default_factory=dict)  # for the trace, by pid, from after the capture
    begin_turn: Callable[[], object] = lambda: None  # on the GPU, as the first loop is found
    end_turn: Callable[[], object] = lambda: None
    _unfinished: int = 0
    _watching: int = 0
    _paused: list[Message] = field(default_factory=list)
    _paused_until: float = float("inf")
    _began: float = field(default_factory=time.monotonic)
    _remind_after_s: float = _FIRST_REMINDER_S

    @property
    def opened(self) -> bool:
        return "open" in self.heard

    @property
    def exiting(self) -> bool:
        """Whether the program closed the capture as it ended by itself."""
        return self.heard.get("close", {}).get("exiting", False)

    @property
    def watching(self) -> bool:
        """Whether a loop is still being watched, unless it has stopped for long."""
        step_s = min(self.heard.get("timed", {}).get("step_ns", [0])) / 1e9
        patience_s = max(_LONGEST_WATCH_S, min(_LONGEST_WATCH_IN_STEPS * step_s, 10 * _LONGEST_WATCH_S))
        return self._watching > 0 and time.monotonic() < (self.closed_at or 0) + patience_s

    def receive(self) -> Message:
        caller = self.listener.accept()[0]
        with caller.makefile("rb") as lines:
            facts = json.loads(lines.readline() or '{"subject": "nothing"}')  # it was killed as it connected
        subject = facts.pop("subject")
        if subject not in self.heard or facts.get("line") != self.heard[subject].get("line"):
            self._announce(subject, facts)
        self.heard[subject] = facts
        return Message(subject, facts, caller)

    def serve(self, *, hold: bool) -> None:
        """With `hold`, a process that has done its steps stands still until `release`."""
        had_turn, message = "found" in self.heard, self.receive()
        if message.subject == "found" and not had_turn:
            self.begin_turn()
            self._began = time.monotonic()
        if message.subject == "pause" and hold and time.monotonic() < self._paused_until:
            self._paused.append(message)
            return
        if message.subject == "open" and not self.closed_at:
            self._unfinished += 1
        elif message.subject == "watched":
            self._watching -= 1
            if note := message.facts["note"]:
                self.notes[message.facts["pid"]] = note
        elif message.subject == "close":
            self._unfinished -= 1
            self._watching += message.facts["watch"]
            self._paused_until = min(self._paused_until, time.monotonic() + _STRAGGLER_S)
            if not self._unfinished:
                self.closed_at, self._paused_until = time.monotonic(), float("inf")
                self.say("the capture is over. Writing the report.")
        if self.closed_at and not self._watching:
            self.end_turn()
        message.answer(not self.closed_at)

    def release(self) -> None:
        self._paused_until = 0
        while self._paused:
            self._paused.pop().answer()

    def keep_time(self) -> None:
        if self._unfinished and time.monotonic() > self._paused_until:  # one may be waiting for another's collective
            self.release()
        if not self.opened and (waited := time.monotonic() - self._began) > self._remind_after_s:
            self._remind_after_s *= 4
            self.say(f"still waiting for steady steps after {waited:.0f} s. {self.why_none}")

    def _announce(self, subject: str, facts: dict[str, Any]) -> None:
        if subject == "found":
            self.say(f"a step is one iteration of the loop at {facts['line'].removeprefix('@')}.")
        elif subject == "timed":
            self.wanted = facts.get("tracing", self.wanted)
            mean = sum(facts["step_ns"]) / len(facts["step_ns"])
            self.say(f"with tracing off it takes {duration(mean)}, over {facts['steps']} steps. Tracing {self.wanted}.")
        elif subject == "open" and facts.get("no_loop"):
            self.say("no loop of steps has shown up, so a few seconds of the program are recorded as they come.")
        elif subject == "alone":
            self.say("not all ranks were heard from, so they may trace different steps. Give them one shared --out.")
        elif subject == "failed":
            self.say(f"the search for steps failed, and the program runs on without it: {facts['error']}")

    @property
    def likeliest_loop(self) -> str | None:
        """Its line, where no step has been traced."""
        seen = self.heard.get("seen", {})
        likeliest = self.heard.get("found") or (seen if seen.get("iterations", 0) >= _FEWEST_LIKELY_STEPS else {})
        return None if "failed" in self.heard else likeliest.get("line")

    @property
    def why_none(self) -> str:
        """Why no step has been traced, and what to do."""
        if "failed" in self.heard:
            return "The search for steps failed."
        if not channel.was_noted(self.listener.getsockname(), "started"):
            return NO_PROBE
        if found := self.heard.get("found"):
            return (
                f"The loop at {found['line'].removeprefix('@')} has not run long enough to be timed. Let it run for "
                "150 steps or 3 s, or name another loop with --step-line FILE:LINE."
            )
        if self.named_line:
            return f"No loop has run {self.named_line}. Give --step-line a line of code in the loop."
        if seen := self.heard.get("seen"):
            return (
                f"The longest loop, at {seen['line'].removeprefix('@')}, ran {seen['iterations']:,} times, and did not "
                "look like steps of GPU work. If it is, name it with --step-line FILE:LINE."
            )
        return "No Python loop has been seen to use the GPU. If there is one, name it with --step-line FILE:LINE."

    def require_recorded(self, marked: int) -> None:
        """nsys's importer may give up partway, and still leave a report. `marked` is the traced steps in that."""
        if marked < (traced := self.heard.get("close", {}).get("traced", 0)):
            raise GaplineError(
                f"nsys lost part of the capture: its trace has {marked} of the {traced} steps that were traced. "
                "Run it again."
            )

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
