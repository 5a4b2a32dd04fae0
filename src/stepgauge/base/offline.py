"""Trying out someone else's code without letting it reach the network or take for ever."""

from __future__ import annotations

import signal
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, NoReturn
from unittest import mock

from stepgauge.base import plugins

_LOOK_UPS = ("socket.getaddrinfo", "socket.gethostbyname")
_SENDS = ("socket.connect", "socket.sendto")
_GIT_DOWNLOADS = {"clone", "fetch", "pull", "ls-remote"}
_OMNIVERSE_CALLS = ("stat", "copy", "read_file", "list")
"""Isaac Lab fetches assets through these of `omni.client`, whose sockets are not Python's."""

_guarded: set[int] = set()


class Stopped(BaseException):
    """The code reached for the network, or ran out of time. No `Exception`, which it might catch and carry on from."""


@contextmanager
def offline(limit_s: float) -> Iterator[None]:
    """Raise `Stopped` in this thread as soon as it tries to download. On the main thread, also after `limit_s`."""
    _watch_calls()
    with ExitStack() as undo:
        if plugins.is_installed("omni") and plugins.is_installed("omni.client"):
            for name in _OMNIVERSE_CALLS:
                undo.enter_context(mock.patch(f"omni.client.{name}", _stop_download))
        if threading.current_thread() is threading.main_thread() and hasattr(signal, "setitimer"):
            handler = signal.signal(signal.SIGALRM, _stop_waiting)
            undo.callback(signal.signal, signal.SIGALRM, handler or signal.SIG_DFL)
            undo.callback(signal.setitimer, signal.ITIMER_REAL, *signal.setitimer(signal.ITIMER_REAL, limit_s))
        _guarded.add(threading.get_ident())
        undo.callback(_guarded.discard, threading.get_ident())
        yield


@cache
def _watch_calls() -> None:
    """Once, since an audit hook cannot be removed."""
    sys.addaudithook(_check_call)


def _check_call(event: str, arguments: tuple[Any, ...]) -> None:
    if not _guarded or threading.get_ident() not in _guarded:
        return
    if event in _LOOK_UPS or (event in _SENDS and arguments[0].family in (socket.AF_INET, socket.AF_INET6)):
        _stop_download()
    if event == "subprocess.Popen" and "git" in str(arguments[0]) and _GIT_DOWNLOADS & set(map(str, arguments[1])):
        _stop_download()


def _stop_download(*arguments: object, **options: object) -> NoReturn:
    raise Stopped("it needs the network")


def _stop_waiting(number: int, frame: object) -> NoReturn:
    raise Stopped("it took too long")
