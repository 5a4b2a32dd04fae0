"""Doing a job in this process."""

import json
from contextlib import ExitStack
from types import SimpleNamespace

from stepgauge.base import plugins
from stepgauge.base.jsontext import dumps


def run_inline(job, listener):
    with ExitStack() as closers:
        return _through_json(_start(job, listener, closers))


class InlineSession(ExitStack):
    def __init__(self, job, listener):
        super().__init__()
        self._service = _start(job, listener, self)

    def send(self, method, arguments):
        self.call(method, arguments)

    def begin_closing(self):
        self.close()

    def call(self, method, arguments):
        return _through_json(getattr(self._service, method)(**_through_json(arguments)))


def _start(job, listener, closers):
    context = SimpleNamespace(
        command=job.command, progress=listener.progress, note=listener.note, close_later=closers.callback
    )
    return plugins.load(job.target)(context, **_through_json(job.arguments))


def _through_json(value):
    return json.loads(dumps(value))
