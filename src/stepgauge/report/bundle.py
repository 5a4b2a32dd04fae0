"""A bundle's README."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from stepgauge.base import units
from stepgauge.deploy.manifest import UNDESCRIBED, Manifest
from stepgauge.report.estimates import breaking_text, contract_text, estimate_text, with_engine
from stepgauge.report.markdown import escape
from stepgauge.results.evaluation import Evaluation
from stepgauge.results.ranking import Ranking, estimate_in, scores_json
from stepgauge.results.robustness import Sweep


@dataclass
class SavedScores:
    """What earlier commands found out about a checkpoint.

    Attributes:
        ranking: One that picked it.
        threshold: The success rate that had to hold in the `sweeps`.
    """

    ranking: Ranking | None = None
    evaluation: Evaluation | None = None
    sweeps: list[Sweep] = field(default_factory=list)
    threshold: float = 0.0


def bundle_readme(manifest: Manifest, steps: int, error: float, scores: SavedScores) -> str:
    """Markdown for whoever is given the bundle and has never used stepgauge."""
    source = manifest.source
    facts = [
        ("Checkpoint", f"{source['checkpoint']} of the run {source['run']}"),
        ("Checkpoint's SHA-256", source["file_hash"]),
        ("SHA-256 of policy.onnx", manifest.policy_sha256),
        ("Network", source["network"].replace(">", "\u2192")),
        ("Simulator", f"{manifest.simulator} {source['simulator_version']}{with_engine(source.get('physics'))}"),
        ("Control rate", rate_text(manifest)),
        ("Graph against checkpoint", f"within {error:.1e} over the {units.count(steps, 'step')} of reference.npz"),
    ]
    parts = [
        f"# A policy for {escape(manifest.task)}",
        _table(("Fact", "Value"), facts),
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
    if saved.ranking and saved.ranking.pick_scores:
        scores, contract = saved.ranking.pick_scores, saved.ranking.contract
        how = (
            "on held-out episodes"
            if saved.ranking.confirmation
            else "on the episodes that chose it, so they are a little optimistic"
        )
        parts.append(
            f"A ranking of {units.count(len(saved.ranking.candidates), 'checkpoint')} picked it. The scores are {how}."
        )
    elif saved.evaluation:
        scores, contract = scores_json(saved.evaluation.episodes), saved.evaluation.contract
        parts.append("These are from its latest evaluation.")
    if parts:
        labels = {"success_rate": "Success rate", "mean_return": "Mean return", "mean_length": "Mean length, in steps"}
        rows = [
            (label, estimate_text(estimate, name == "success_rate"))
            for name, label in labels.items()
            if (estimate := estimate_in(scores, name))
        ]
        rows += [("Episodes", f"{scores['episodes']:,}"), ("Test", contract_text(contract))]
        parts.append(_table(("Score", "Value, with its 95% interval"), rows))
    if saved.sweeps:
        rows = [(one.perturbation, breaking_text(one)) for one in saved.sweeps]
        parts += [
            f"A breaking point is the mildest level tried at which success is clearly under {saved.threshold:.0%}.",
            _table(("Perturbation", "Breaking point"), rows),
        ]
    return parts or ["It had no saved scores when it was exported. `stepgauge eval --checkpoint .` scores the bundle."]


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
        "One frame of an observation term is `clip(source - offset) * scale`, with the values in `policy.yaml`. "
        "A history has its oldest frame first. The terms are joined in this order"
        + (
            ", frame by frame where they are marked `interleaved`."
            if any(t.interleaved for t in manifest.observations)
            else "."
        ),
        _table(("Observation", "Size", "Frames", "Source"), terms),
    ]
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
        parts.append(f"The manifest does not describe these terms, so take them from the task's code: {listed}.")
    if manifest.model:
        parts.append(f"`{manifest.model['file']}` is the scene as a MuJoCo model.")
    return parts


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A minus sign starts no list inside a cell, so it is left as it is."""
    cells = ([escape(str(cell)).replace("\\-", "-") for cell in row] for row in rows)
    lines = [header, ["---"] * len(header), *cells]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
