"""Passes signals on to a program that nsys has put in a session of its own, which the terminal's do not reach."""

import os
import signal
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress

_ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_OTHERS = (signal.SIGWINCH, signal.SIGUSR1, signal.SIGUSR2)


def send(group: int, number: int) -> None:
    with suppress(ProcessLookupError):
        os.killpg(group, number)


@contextmanager
def put_off() -> Iterator[None]:
    """Ctrl-C and its like take effect only after the block, which must not be left half done."""
    came: list[int] = []
    try:
        with _handling(dict.fromkeys(_ENDING, lambda number, _: came.append(number))):
            yield
    finally:
        if came:
            signal.raise_signal(came[0])


@contextmanager
def passed_on(group: int, before_ending: Callable[[int], None] = lambda _: None) -> Iterator[None]:
    def pass_on(number: int, _: object) -> None:
        if number in _ENDING:
            before_ending(number)
        send(group, number)

    def suspend(number: int, _: object) -> None:
        send(group, signal.SIGSTOP)
        os.kill(os.getpid(), signal.SIGSTOP)
        send(group, signal.SIGCONT)

    with _handling(dict.fromkeys((*_ENDING, *_OTHERS), pass_on) | {signal.SIGTSTP: suspend}):
        yield


@contextmanager
def _handling(handlers: Mapping[signal.Signals, Callable[[int, object], None]]) -> Iterator[None]:
    before = {
        number: signal.signal(number, handler)
        for number, handler in handlers.items()
        if signal.getsignal(number) != signal.SIG_IGN  # as under nohup
    }
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)
