"""Lets a command clean up when a signal ends it, as it does after Ctrl-C."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager

_SIGNALS = (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


class _Terminated(BaseException):
    pass


@contextmanager
def cleaning_up() -> Iterator[None]:
    """The process still ends by that signal."""
    own = os.getpid()

    def unwind(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        if os.getpid() != own:  # a forked worker has nothing of its own to clean up
            signal.raise_signal(number)
        raise _Terminated(number)

    caught = [number for number in _SIGNALS if signal.getsignal(number) == signal.SIG_DFL]
    for number in caught:
        signal.signal(number, unwind)
    try:
        yield
    except _Terminated as ending:
        signal.raise_signal(ending.args[0])
    finally:
        for number in caught:
            signal.signal(number, signal.SIG_DFL)
