"""Where evaluations are kept: beside their checkpoint, in `play_model_<N>/<timestamp>_benchmarking/`."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from stepgauge.base.errors import InputError
from stepgauge.base.files import new_folder, safe_name, timestamp, unique_token, writable_folder
from stepgauge.evaluation.world_files import unchanged
from stepgauge.results.contract import Contract
from stepgauge.results.evaluation import KIND, Evaluation, Setup, evaluation_folder_name, load_evaluation
from stepgauge.results.store import SUFFIX, find_results, load_result, save_result
from stepgauge.runs.folder import run_of

ELSEWHERE = "Choose a folder that you can write to with --output_path."


def evaluation_folder(checkpoint: Path, root: Path | None = None) -> Path:
    """The folder of all of a checkpoint's evaluations: in its run, or under `root` where that is not to be written."""
    run = run_of(checkpoint)
    return (run.path if root is None else root / safe_name(run.name)) / evaluation_folder_name(checkpoint)


def new_subfolder(folder: Path) -> Path:
    """A folder for one more evaluation."""
    return new_folder(writable_folder(folder, ELSEWHERE), "_benchmarking")


def file_stem(checkpoint: Path, scenario: str) -> str:
    """What the names of one evaluation's files share."""
    return "_".join(map(safe_name, filter(None, (checkpoint.stem, scenario, timestamp(), unique_token()))))


def save_evaluation(evaluation: Evaluation, folder: Path, stem: str | None = None, kind: str = KIND) -> Path:
    """Save an evaluation, and return its file."""
    stem = stem or file_stem(Path(evaluation.subject.checkpoint), evaluation.spec.scenario)
    return save_result(evaluation.to_result(kind), folder / f"{kind}_{stem}{SUFFIX}")


def find_evaluation(folder: Path, contract: Contract, weights_hash: str, setup: Setup) -> Evaluation | None:
    """The newest evaluation that playing these weights under this contract would only repeat."""
    for path in reversed(find_results(folder)):
        with suppress(InputError, KeyError, TypeError):
            header = load_result(path, with_samples=False)
            made_by = header.data["subject"]["weights_hash"], header.data["setup"]["cache_key"]
            is_same = Contract.from_json(header.settings) == contract and made_by == (weights_hash, setup.cache_key)
            if is_same and unchanged(header.data["setup"]["late_files"]):
                return load_evaluation(path)
    return None
