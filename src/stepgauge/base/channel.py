"""Messages between two processes on one machine. Each is a line of JSON."""

from __future__ import annotations

import json
import socket
from contextlib import suppress
from typing import Any


class Channel:
    """One end of a connected socket. A process that waits on it uses no CPU."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self._lines = connection.makefile("rb")

    def send(self, **message: Any) -> None:
        """If the other end has gone, the next `receive` says so."""
        with suppress(ConnectionError):
            self.connection.sendall(json.dumps(message).encode() + b"\n")

    def receive(self, timeout: float | None = None) -> dict[str, Any] | None:
        """The next message, or None if the other end has gone.

        Raises:
            TimeoutError: None came within `timeout` seconds.
        """
        self.connection.settimeout(timeout)
        with suppress(ConnectionError):
            if (line := self._lines.readline()).endswith(b"\n"):
                return dict(json.loads(line))
        return None

    def close(self) -> None:
        self._lines.close()
        self.connection.close()
