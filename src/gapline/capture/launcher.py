"""What nsys starts in the program's place: `python -I -S launcher.py SOCKET COMMAND...`.

nsys gives a program pipes for its output, mixes its own messages in, and loses the exit status when a capture ends
first. So this script takes gapline's own streams from the socket, starts the program on them, and writes back a
line with its pid and a line with its status. It needs the standard library alone. The reader knows it by its path.
"""

import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress


def _end_with_gapline(channel: socket.socket, program: subprocess.Popen[bytes]) -> None:
    with suppress(OSError):
        channel.recv(1)
    if program.returncode is None:
        with suppress(ProcessLookupError):
            os.killpg(program.pid, signal.SIGKILL)


def main(address: str, *command: str) -> None:
    channel = socket.socket(socket.AF_UNIX)
    channel.connect(address)
    _, (stdin, stdout, stderr), _, _ = socket.recv_fds(channel, 1, 3)
    try:
        program = subprocess.Popen(command, stdin=stdin, stdout=stdout, stderr=stderr, process_group=0)
    except OSError as error:
        channel.sendall(f"{-(error.errno or 1)}\n".encode())
        return
    for stream in (stdin, stdout, stderr):
        os.close(stream)
    threading.Thread(target=_end_with_gapline, args=(channel, program), daemon=True).start()
    with suppress(BrokenPipeError):
        channel.sendall(f"{program.pid}\n".encode())
        channel.sendall(f"{program.wait()}\n".encode())


if __name__ == "__main__":
    main(*sys.argv[1:])
