"""Doing a job in this process."""

import json
from contextlib import ExitStack
from types import SimpleNamespace

from stepgauge.base import plugins
from stepgauge.base.jsontext import dumps


def run_inline(job, listener):
    with ExitStack() as closers:
        context = SimpleNamespace(
            command=job.command, progress=listener.progress, note=listener.note, close_later=closers.callback
        )
        return json.loads(dumps(plugins.load(job.target)(context, **json.loads(dumps(job.arguments)))))
