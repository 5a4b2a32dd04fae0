"""Which saved evaluations still speak for a checkpoint, after runs have been moved and files overwritten."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from stepgauge.base.errors import InputError
from stepgauge.base.files import StrPath, absolute_path, file_sha256
from stepgauge.results.evaluation import CheckpointInfo, Evaluation
from stepgauge.runs.folder import open_run
from stepgauge.runs.origin import where_it_is_now


def still_valid(evaluations: Sequence[Evaluation]) -> tuple[list[Evaluation], dict[str, str]]:
    """The evaluations to rank, oldest first and with today's paths, and why each other checkpoint's were left out."""
    current = [where_it_is_now(one) for one in sorted(evaluations, key=lambda one: one.created_at)]
    files = {one.subject.checkpoint for one in current}
    digests = {file: file_sha256(file) for file in files if os.path.isfile(file)}
    on_disk = [
        one
        for one in current
        if one.subject.file_hash in ("", digests.get(one.subject.checkpoint, one.subject.file_hash))
    ]
    newest = {one.subject.checkpoint: one.subject for one in on_disk}
    kept = [one for one in on_disk if one.subject.weights_hash == newest[one.subject.checkpoint].weights_hash]
    kept_ids = set(map(id, kept))
    stale = {one.subject.checkpoint for one in current if id(one) not in kept_ids}
    reasons = {
        file: "an evaluation of what it held before was left out"
        if file in newest
        else "it has changed since it was evaluated"
        for file in sorted(stale)
    }
    return [replace(one, subject=newest[one.subject.checkpoint]) for one in kept], reasons


def without_reproductions(evaluations: Sequence[Evaluation]) -> list[Evaluation]:
    """Of what a folder holds, leave out held-out evaluations that were played again, unless there is nothing else."""
    return [one for one in evaluations if one.contract.episode_seed == one.contract.seed] or list(evaluations)


def subject_named(path: StrPath, evaluations: Sequence[Evaluation]) -> CheckpointInfo:
    """The checkpoint that a path stands for: its own, that of one of its evaluations, or a run's latest."""
    given = str(absolute_path(path))
    for one in evaluations:
        results = [os.path.abspath(one.path), os.path.abspath(one.path.parent)] if one.path else []
        if given in (one.subject.checkpoint, *results):
            return one.subject
    with suppress(InputError):
        if not os.path.isfile(given) and (files := open_run(path).checkpoints):
            path = files[-1]
    if subject := next((one.subject for one in evaluations if one.subject.checkpoint == str(path)), None):
        return subject
    raise InputError(f"The baseline {path} is not among the saved evaluations.", "Add its evaluation to the paths.")
