"""How the probe speaks to gapline: one connection a message, so that the program inherits and closes none of them."""

import json
import socket
from contextlib import suppress
from pathlib import Path
from typing import Any


def ask(address: str, subject: str, **facts: Any) -> bool:
    """Waits for gapline's yes or no. If it has gone, that is a no."""
    try:
        with socket.socket(socket.AF_UNIX) as channel:
            channel.settimeout(None)
            channel.connect(address)
            channel.sendall(json.dumps({"subject": subject, **facts}).encode() + b"\n")
            return channel.recv(1) == b"y"
    except OSError:
        return False


def note(address: str, fact: str) -> None:
    """For what needs no answer: an empty file beside the socket."""
    with suppress(OSError, ValueError):
        Path(address).with_name(fact).touch()


def was_noted(address: str, fact: str) -> bool:
    return Path(address).with_name(fact).exists()
