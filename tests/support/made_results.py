"""Saved evaluations and rankings with chosen scores, made by the real ranking code with no simulator."""

from dataclasses import replace

import numpy as np

from stepgauge.base.files import file_sha256
from stepgauge.ranking.config import RankConfig
from stepgauge.ranking.saved import rank_evaluations
from stepgauge.results.contract import Contract
from stepgauge.results.episodes import Episodes, Terms
from stepgauge.results.evaluation import CheckpointInfo, Evaluation
from stepgauge.results.spec import EvalSpec
from stepgauge.results.store import save_result

CONTRACT = Contract("Dig", "c0ffee0123456789", "builtin", "1.0", "cpu", 200, 50, 0, 0, 1, ("full",))


def evaluation(run, iteration, chance, scenario="", finished=True, failure="spilled", **contract):
    """`chance` of the episodes succeed, and three in four of the others end in `failure`."""
    terms = replace(CONTRACT, **contract)
    count = terms.num_envs
    luck = (np.arange(count) + 0.5) / count
    won = (luck < chance) & finished
    failed = ~won & (np.arange(count) % 4 > 0) & finished
    basics = {"env": np.arange(count), "episode": np.zeros(count), "return": 10 * won - luck, "length": 50 - 20 * won}
    basics |= {"finished": np.full(count, finished), "nan": np.zeros(count)}
    fired = {"full": won, failure: failed, "time_out": ~won & ~failed & finished}
    episodes = Episodes.build(basics, fired, {}, Terms(tuple(fired), ("full",), ("time_out",)))
    file = run / f"model_{iteration}.pt"
    digest = file_sha256(file) if file.is_file() else ""
    subject = CheckpointInfo(str(file), f"{run.name}{iteration}", run.name, iteration, 1000, digest)
    return Evaluation(subject, terms, episodes, spec=EvalSpec(terms.task, scenario=scenario))


def save_evaluation(run, iteration, chance, **options):
    result = evaluation(run, iteration, chance, **options).to_result()
    return save_result(result, run / f"play_model_{iteration}" / result.id / "evaluation.result")


def save_ranking(folder, evaluations, **wishes):
    ranking = rank_evaluations(evaluations, RankConfig(**wishes), "saved")
    result = ranking.to_result()
    return save_result(result, folder / f"ranking_{result.id}.result")


def empty_run(folder, *iterations, **agent):
    """A run's folder whose checkpoints have names and no weights."""
    (folder / "params").mkdir(parents=True)
    (folder / "params/agent.yaml").write_text("".join(f"{k}: {v}\n" for k, v in {"seed": 1, **agent}.items()))
    (folder / "run.json").write_text('{"task": "Dig"}')
    for iteration in iterations:
        (folder / f"model_{iteration}.pt").write_text(f"{folder.name} {iteration}")
    return folder
