"""A bundle's README."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from stepgauge.base import units
from stepgauge.deploy.manifest import UNDESCRIBED, Manifest, ModelEntry
from stepgauge.evaluation.scored import SavedScores
from stepgauge.report.estimates import (
    breaking_text,
    conditions_text,
    contract_text,
    estimate_text,
    training_text,
    with_engine,
)
from stepgauge.report.markdown import escape
from stepgauge.results.contract import Contract
from stepgauge.results.ranking import Ranking, ScoresJson, estimate_in, scores_json
from stepgauge.results.training_check import TrainingCheck


def bundle_readme(
    manifest: Manifest, steps: int, error: float, scores: SavedScores, check: TrainingCheck, warning: str = ""
) -> str:
    """Markdown for whoever is given the bundle and has never used stepgauge. A `warning` comes first."""
    source = manifest.source
    facts = [
        ("Checkpoint", f"{source['checkpoint']} of the run {source['run']}"),
        ("Checkpoint's SHA-256", source["file_hash"]),
        ("SHA-256 of policy.onnx", manifest.policy_sha256),
        ("Network", source["network"].replace(">", "\u2192")),
        ("Simulator", f"{manifest.simulator} {source['simulator_version']}{with_engine(source.get('physics'))}"),
        ("Control rate", rate_text(manifest)),
        ("Graph against checkpoint", f"within {error:.1e} over the {units.count(steps, 'step')} of reference.npz"),
        ("Against its training", training_text(check)),
    ]
    parts = [
        f"# A policy for {escape(manifest.task)}",
        *([f"**Warning:** {warning}"] if warning else []),
        _table(("Fact", "Value"), facts),
        *(f"Note: {escape(caveat)}" for caveat in source.get("caveats", [])),
        "## Scores",
        *_scores(scores),
        "## Running it",
        *_running(manifest),
        "## Checking a controller",
        "Record the columns of `reference.npz` in your controller, as an `.npz` or a CSV file. "
        "The check needs no simulator and no torch.",
        "```sh\nstepgauge verify . --log log.csv --config deploy.yaml\n```",
    ]
    return "\n\n".join(parts) + "\n"


def rate_text(manifest: Manifest) -> str:
    """ "50 Hz (20 ms)"."""
    dt = manifest.control_dt
    return f"{1 / dt:.4g} Hz ({1000 * dt:.4g} ms)" if dt else "the task does not say"


def _scores(saved: SavedScores) -> list[str]:
    parts = []
    if (ranking := saved.ranking) and ranking.pick_scores:
        how = "on held-out episodes"
        if not ranking.confirmation:
            how = "on the episodes that chose it, so they are a little optimistic"
        picked = f"A ranking of {units.count(len(ranking.candidates), 'checkpoint')} picked it. The scores are {how}."
        parts += [f"{picked} {escape(conditions_text(list(ranking.specs.values()), ranking.contract))}"]
        contract = ranking.contract
        if ranking.confirmation and ranking.held_out_seeds:
            contract = replace(contract, seed=ranking.held_out_seeds[0], episode_seed=ranking.held_out_seeds[1])
        parts += [_score_table(ranking.pick_scores, contract, ranking)]
    elif evaluation := saved.evaluation:
        parts += [f"These are from an evaluation. {escape(conditions_text([evaluation.spec], evaluation.contract))}"]
        parts += [_score_table(scores_json(evaluation.episodes), evaluation.contract)]
    if sweep := saved.sweep:
        rows = [(swept.perturbation, breaking_text(swept)) for swept in sweep.sweeps]
        parts += [
            f"A breaking point is the mildest level tried at which success is clearly under {sweep.threshold:.0%}. "
            + escape(f"What counts as success: {sweep.success_source}. ")
            + escape(conditions_text([replace(sweep.spec, perturb=())], sweep.contract)),
            _table(("Perturbation", "Breaking point"), rows),
        ]
    return parts or [
        "No saved score was of this policy with these settings. `stepgauge eval --checkpoint .` scores the bundle."
    ]


def _score_table(scores: ScoresJson, contract: Contract, ranking: Ranking | None = None) -> str:
    """A ranking's own metric has the interval that the ranking gave, which allows for all that its search saw."""
    labels = {"success_rate": "Success rate", "mean_return": "Mean return", "mean_length": "Mean length, in steps"}
    texts = {
        name: estimate_text(estimate, name == "success_rate")
        for name in labels
        if (estimate := estimate_in(scores, name))
    }
    if ranking and (quoted := ranking.pick_estimate):
        texts[ranking.metric] = estimate_text(quoted, ranking.is_rate)
    rows = [(labels.get(name, name), text) for name, text in texts.items()]
    rows += [("Episodes", f"{scores['episodes']:,}"), ("Test", contract_text(contract))]
    return _table(("Score", "Value, with its 95% interval"), rows)


def _running(manifest: Manifest) -> list[str]:
    terms = [
        (
            term.name,
            term.size,
            term.history,
            term.function or UNDESCRIBED if term.source == UNDESCRIBED else term.source,
        )
        for term in manifest.observations
    ]
    state = manifest.recurrent_state
    blanks = ", ".join(
        f'"{name}": np.zeros({[size or 1 for size in shape]}, np.float32)' for name, shape in state.items()
    )
    call = ['actions = session.run(None, {"obs": obs[None]})[0]']
    if state:
        call = [
            'actions, *carried = session.run(None, {"obs": obs[None], **state})',
            "state = dict(zip(state, carried))",
        ]
    code = [
        "import numpy as np",
        "import onnxruntime",
        "",
        'session = onnxruntime.InferenceSession("policy.onnx")',
        *[f"state = {{{blanks}}}  # Zero it again at every reset."] * bool(state),
        'for obs in np.load("reference.npz")["observations"]:',
        *(f"    {line}" for line in call),
    ]
    parts = [
        "Any normaliser and any clipping by the RL library are inside the graph. Give it observations as they are.",
        "\n".join(["```python", *code, "```"]),
        "One frame of an observation term is `clip(clip(source - offset, clip) * scale, scaled_clip)`, with the values "
        "in `policy.yaml`. A history has its oldest frame first, unless `lags` gives each frame's age in control "
        "steps. The terms are joined in this order"
        + (
            ", frame by frame where they are marked `interleaved`."
            if any(t.interleaved for t in manifest.observations)
            else "."
        ),
        _table(("Observation", "Size", "Frames", "Source"), terms),
    ]
    if any(term.source == "clock" for term in manifest.observations):
        parts.append(
            "A clock has a column for each `phase`: `sin(2 pi (t / period + phase))`, with `t` the seconds since the "
            "reset. If its `wave` is `ramp`, it is the fractional part of `t / period + phase`. It is zero while the "
            "norm of the command is under its `stops_below`, if it has one."
        )
    if any(term.positive_w for term in manifest.observations):
        parts.append("A quaternion whose term has `positive_w` is negated wherever its w is below zero.")
    if manifest.motion:
        parts.append(
            f"The policy tracks `{manifest.motion.file}`, one frame in each control step. The robot is compared "
            f"with it at {escape(manifest.motion.anchor_body)}."
        )
    if manifest.joint_names:
        lists = manifest.action_scale, manifest.action_offset, manifest.stiffness, manifest.damping
        joints = zip(
            manifest.joint_names, manifest.controls, *([units.number(v, 4) for v in one] for one in lists), strict=True
        )
        parts += [
            "A joint's target is `clip(action_offset + action_scale * clip(action, action_clip), target_clip)`. "
            + "The fraction `action_smoothing` of it is then replaced by the last target. "
            * any(manifest.action_smoothing)
            + "This table is rounded, so copy from `policy.yaml`.",
            _table(("Joint", "Control", "Scale", "Offset", "Stiffness", "Damping"), joints),
        ]
    if manifest.discrete:
        parts.append("The outputs are scores. The action is the index of the highest.")
    if manifest.undescribed:
        listed = escape(", ".join(manifest.undescribed))
        parts.append(
            f"The manifest does not describe these terms, so take them from the task's code: {listed}. If you fill "
            "one in, `stepgauge verify .` checks it against `reference.npz`."
        )
    if manifest.model:
        parts.append(f"`{manifest.model['file']}` is the scene as a MuJoCo model.")
        if prediction := prediction_text(manifest.model):
            parts[-1] += f" It {prediction}."
    return parts


def prediction_text(model: ModelEntry) -> str:
    """How well a model predicts the reference trace, as a clause. Empty if that was not measured."""
    if "one_step_error" not in model:
        return ""
    return (
        f"misses the next step's joint velocities by {model['one_step_error']:.2g}, "
        f"where they change by {model['one_step_change']:.2g}"
    )


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A minus sign starts no list inside a cell, so it is left as it is."""
    cells = ([escape(str(cell)).replace("\\-", "-") for cell in row] for row in rows)
    lines = [header, ["---"] * len(header), *cells]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
