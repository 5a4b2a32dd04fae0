"""Exported bundles: which checkpoint each holds, and what a controller must do to run it."""

from __future__ import annotations

import shlex

from stepgauge.base import units
from stepgauge.deploy.manifest import UNDESCRIBED, Manifest
from stepgauge.report.bundle import rate_text
from stepgauge.report.html.blocks import Block, Card, Command, Facts, Fold, Heading, Text
from stepgauge.report.html.data import ExportedBundle, ReportData
from stepgauge.report.html.formatting import count_cell, near_path, warning_blocks
from stepgauge.report.html.sections.rankings import leading_ranking
from stepgauge.report.html.tables import Cell, Row, Table
from stepgauge.report.recommendation import short_names


def bundles(report_data: ReportData) -> list[Block]:
    blocks: list[Block] = []
    for bundle in _leading_first(report_data):
        title, content = near_path(bundle.path), _bundle(report_data, bundle)
        blocks += [Fold(f"{title}, of {_source(bundle.manifest)}", content)] if blocks else [Heading(title), *content]
    return blocks


def bundle_card(report_data: ReportData) -> Card | None:
    """Whether what was exported is what should ship."""
    if not report_data.bundles:
        return None
    bundle = _leading_first(report_data)[0]
    where, source = near_path(bundle.path), _source(bundle.manifest)
    if bundle.damage:
        return Card("Bundle", "Damaged", "bundle", "bad", note=f"{where} must be copied or exported again.")
    note = f"{where} holds {source}."
    if holds_pick(report_data, bundle):
        return Card("Bundle", "The pick is exported", "bundle", "good", note=note)
    if _other_pick(report_data, bundle):
        return Card("Bundle", "Not the pick", "bundle", "warn", note=note)
    return Card("Bundle", "Exported", "bundle", note=f"{note} No ranking in this report picked it.")


def holds_pick(report_data: ReportData, bundle: ExportedBundle) -> bool:
    """Judged by the weights and their settings, since a file's name says nothing once a run has been trained again."""
    ranking, source = leading_ranking(report_data), bundle.manifest.source
    if ranking is None or ranking.picked is None or bundle.damage:
        return False
    settings = source.get("policy_hash")
    has_other_settings = settings and ranking.policy_hash and settings != ranking.policy_hash
    return ranking.picked.weights_hash == source.get("weights_hash") and not has_other_settings


def _other_pick(report_data: ReportData, bundle: ExportedBundle) -> str:
    """The name of the pick, if this is a bundle of its task with another policy."""
    ranking = leading_ranking(report_data)
    if not ranking or not ranking.pick or ranking.contract.task != bundle.manifest.task or bundle.damage:
        return ""
    return "" if holds_pick(report_data, bundle) else short_names(ranking)[ranking.pick]


def _leading_first(report_data: ReportData) -> list[ExportedBundle]:
    return sorted(report_data.bundles, key=lambda one: not holds_pick(report_data, one))


def _source(manifest: Manifest) -> str:
    return f"{manifest.source.get('checkpoint', 'a checkpoint')} of {manifest.source.get('run', 'an unknown run')}"


def _bundle(report_data: ReportData, bundle: ExportedBundle) -> list[Block]:
    manifest, warnings = bundle.manifest, [bundle.damage] * bool(bundle.damage)
    if pick := _other_pick(report_data, bundle):
        warnings.append(f"This bundle does not hold the recommended checkpoint, {pick}, as it was ranked.")
    if manifest.undescribed:
        listed = ", ".join(manifest.undescribed)
        warnings.append(f"The bundle does not describe these terms, so take them from the task's code: {listed}.")
    recurrent = ", with recurrent state" * bool(manifest.recurrent_state)
    facts = {
        "checkpoint": _source(manifest),
        "task": f"{manifest.task} on {manifest.simulator} {manifest.source.get('simulator_version', '')}".strip(),
        "control rate": rate_text(manifest),
        "inputs and outputs": f"{units.count(manifest.num_observations, 'observation')} and "
        f"{units.count(manifest.num_actions, 'action')}{recurrent}",
        "network": str(manifest.source.get("network", "")).replace(">", "\u2192"),
        "SHA-256 of the graph": manifest.policy_sha256,
    }
    verify = ["stepgauge", "verify", near_path(bundle.path), "--log", "log.csv"]
    blocks: list[Block] = [
        *warning_blocks(warnings),
        Facts([pair for pair in facts.items() if pair[1]]),
        Command("to check a controller", shlex.join(verify)),
        Fold(f"{units.count(len(manifest.observations), 'observation term')}, in input order", [_inputs(manifest)]),
    ]
    if manifest.joint_names:
        rounded = Text("These numbers are rounded. Copy them from policy.yaml.")
        summary = f"{units.count(len(manifest.joint_names), 'joint')}, in action order"
        blocks.append(Fold(summary, [_joints(manifest), rounded]))
    return blocks


def _inputs(manifest: Manifest) -> Table:
    rows: list[Row] = [
        [
            term.name,
            count_cell(term.size),
            count_cell(term.history),
            Cell(term.source, (term.function or "") if term.source == UNDESCRIBED else ""),
        ]
        for term in manifest.observations
    ]
    columns = ["Observation", ">Size", ">Frames", "Source"]
    return Table("Observation terms", columns, rows, in_view=len(rows), sortable=False)


def _joints(manifest: Manifest) -> Table:
    lists = manifest.default_joint_pos, manifest.action_scale, manifest.stiffness, manifest.damping
    numbers = ([units.number(value, 4) for value in values] for values in lists)
    rows = list(zip(manifest.joint_names, manifest.controls, *numbers, strict=True))
    columns = ["Joint", "Control", ">Default position", ">Action scale", ">Stiffness", ">Damping"]
    return Table("Driven joints", columns, rows, in_view=len(rows), sortable=False)
