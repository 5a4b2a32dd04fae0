import signal
import socket
import subprocess
import time
from contextlib import suppress

import pytest

from stepgauge.base.offline import Stopped, offline


def test_a_connection_is_stopped_only_inside_even_if_the_code_catches_errors():
    with socket.create_server(("127.0.0.1", 0)) as server, socket.socket() as client:
        server.setblocking(False)
        with pytest.raises(Stopped, match="network"), offline(30), suppress(Exception):
            client.connect(server.getsockname())
        with pytest.raises(Stopped, match="network"), offline(30):
            socket.create_connection(server.getsockname())
        with pytest.raises(BlockingIOError):
            server.accept()
        client.connect(server.getsockname())


def test_a_clone_is_stopped(tmp_path):
    with pytest.raises(Stopped, match="network"), offline(30):
        subprocess.run(["git", "clone", tmp_path / "assets", tmp_path / "copy"])


def test_a_hang_is_stopped_and_an_earlier_alarm_is_put_back():
    handler, was_set = signal.getsignal(signal.SIGALRM), signal.getitimer(signal.ITIMER_REAL)[0] > 0
    with pytest.raises(Stopped, match="too long"), offline(0.05):
        time.sleep(60)
    assert (signal.getsignal(signal.SIGALRM), signal.getitimer(signal.ITIMER_REAL)[0] > 0) == (handler, was_set)
