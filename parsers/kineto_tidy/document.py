"""Reads Kineto's JSON a block at a time, so that the file is never in memory whole."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from kineto_tidy.records import Event, Header
from trace_tables import limits
from trace_tables.errors import TraceError
from trace_tables.opening import BYTE_ORDER_MARK, UNREADABLE, unpacked
from trace_tables.progress import Progress

_BLOCK_BYTES = 2 << 20  # its events, as Python objects, take about ten times as much
_BARE_LIST = re.compile(rb"\s*\[")
_EVENTS = re.compile(rb'"traceEvents"\s*:\s*\[')
_LAST_BOUNDARY = re.compile(rb".*\}(\s*,)\s*\{", re.DOTALL)
_REOPENED = b'{"traceEvents":['
# A key and its text. That ends at the quote before the next key or the object's end, or with a block that cuts it.
_ENDS_TEXT = rb'"\s*(?:,\s*"[\w ]+"\s*:|\}\s*(?:[]},]|\Z))'
_TEXT_VALUE = re.compile(rb'("[\w ]+": ?")((?:[^"\\\n]|\\.)*+(?=%b|\Z)|[^\n]*?(?=%b))' % (_ENDS_TEXT, _ENDS_TEXT))
_TRAILING_COMMA = re.compile(rb",(?=\s*\n\s*[]}])")


class KinetoFile:
    """Its `header` is known once all the `batches` have been taken."""

    def __init__(self, path: Path, progress: Progress) -> None:
        self._path, self._progress = path, progress
        self._pending = b""
        self._lines = self._events = 0  # before the pending text
        self.header = Header()

    def batches(self) -> Iterator[list[Event]]:
        opening = None
        for block in self._blocks():
            self._pending += block
            opening = opening or self._open()
            if opening and (events := self._take_whole_events()):
                yield events
            if len(self._pending) > limits.JSON_VALUE_BYTES:
                self._decode(b"", _REOPENED if opening else b"", self._pending, may_be_cut=True)
                raise self._error(f"has an event or a header beyond the limit of {limits.JSON_VALUE_BYTES >> 20} MiB")
        if not opening:
            self._decode(b"", b"", self._pending)
            raise TraceError(f"{self._path} is JSON, but no torch.profiler trace: it has no traceEvents.")
        bare = _BARE_LIST.fullmatch(opening)
        self.header = self._decode(b"}" if bare else b"", _REOPENED if bare else opening, self._pending)
        yield self.header.trace_events

    def _blocks(self) -> Iterator[bytes]:
        try:
            size, done = self._path.stat().st_size, 0
            with self._path.open("rb") as file:
                text = unpacked(file)
                while block := text.read(_BLOCK_BYTES):
                    yield block if done else block.removeprefix(BYTE_ORDER_MARK)
                    done += len(block)
                    share = min(1, file.tell() / size)
                    self._progress("Reading events", share)
                    # The first blocks tell how well it is packed, so the refusal need not wait for the rest.
                    if done > 8 * _BLOCK_BYTES and done / share > limits.UNPACKED_BYTES:
                        raise TraceError(
                            f"{self._path} holds about {done / share / 2**30:,.0f} GiB of JSON, and the limit is "
                            f"{limits.UNPACKED_BYTES >> 30} GiB. Record fewer steps."
                        )
        except EOFError:
            raise self._error("is truncated: its end is missing", len(self._pending)) from None
        except UNREADABLE as error:
            raise self._error(f"cannot be read: {getattr(error, 'strerror', None) or error}") from None

    def _open(self) -> bytes | None:
        """Takes the text up to the first event, if it has come."""
        if not (match := _BARE_LIST.match(self._pending) or _EVENTS.search(self._pending)):
            return None
        opening = self._pending[: match.end()]
        if match.re is _EVENTS:
            self._decode(b"]}", b"", opening)
        self._advance(match.end())
        return opening

    def _take_whole_events(self) -> list[Event]:
        # What looks like the end of an event may lie in a string, or deeper. The text before it is then no JSON.
        if match := _LAST_BOUNDARY.match(self._pending):
            with suppress(msgspec.DecodeError, RecursionError):
                events = _leniently(b"[%b]" % self._pending[: match.start(1)], list[Event])
                self._advance(match.end(1))
                self._events += len(events)
                return events
        return []

    def _advance(self, length: int) -> None:
        self._lines += self._pending.count(b"\n", 0, length)
        self._pending = self._pending[length:]

    def _decode(self, after: bytes, before: bytes, text: bytes, may_be_cut: bool = False) -> Header:
        try:
            return _leniently(before + text + after, Header)
        except RecursionError:
            raise self._error("is nested too deeply") from None
        except msgspec.ValidationError as error:
            said = re.sub(r"(?<=traceEvents\[)\d+", lambda index: str(self._events + int(index[0])), str(error))
            raise self._error(f"has a value of the wrong type ({said})") from None
        except msgspec.DecodeError as error:
            fault = re.search(r"malformed: (.*) \(byte (\d+)\)", str(error))
            if fault and (at := int(fault[2]) - len(before)) < len(text):
                raise self._error(f"is malformed: {fault[1]}", max(at, 0)) from None
            if may_be_cut:
                return Header()
            raise self._error("is truncated: its end is missing", len(text)) from None

    def _error(self, what: str, at: int | None = None) -> TraceError:
        place = ""
        if at is not None:
            line, words = self._lines + self._pending.count(b"\n", 0, at) + 1, self._pending[max(0, at - 40) : at + 20]
            place = f" (line {line:,}, near {' '.join(words.decode(errors='replace').split())!r})"
        return TraceError(f"{self._path} {what}{place}. Copy it again, or record it again.")


def _leniently(text: bytes, kind: Any) -> Any:
    """Kineto has long written names as they are, with their quotes and backslashes bare, and some lists with a comma
    at the end. Only text that is not JSON as it stands is mended."""
    text = text if text.isascii() else text.decode(errors="replace").encode()
    try:
        return msgspec.json.decode(text, type=kind)
    except msgspec.ValidationError:
        raise
    except msgspec.DecodeError:
        return msgspec.json.decode(_TRAILING_COMMA.sub(b" ", _TEXT_VALUE.sub(_escaped, text)), type=kind)


def _escaped(match: re.Match[bytes]) -> bytes:
    with suppress(msgspec.DecodeError):
        msgspec.json.decode(b'"%b"' % match[2])
        return match[0]
    return match[1] + msgspec.json.encode(match[2].decode())[1:-1]
