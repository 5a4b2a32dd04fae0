"""Which of a candidate's cells answers to each of a baseline's."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence

from stepgauge.analyze.benchmarks.cells import Cell, identity, setting_text
from stepgauge.base.errors import InputError, did_you_mean


def pair_cells(
    baseline: Sequence[Cell], candidate: Sequence[Cell], vary: Collection[str] = ()
) -> list[tuple[Cell, Cell | None]]:
    """Each baseline cell with its partner, or None if the candidate lacks it.

    Args:
        baseline: The cells that must all be answered.
        candidate: The cells to choose from.
        vary: Settings that may differ between partners.

    Raises:
        InputError: A cell was measured under other settings on the two sides, or could have several partners.
    """
    free = set(vary)
    # Two checkouts have two paths, so a side's only command answers to the other's. Among several it is the name.
    if all(
        len({str(cell.settings["command"]) for cell in side if "command" in cell.settings}) <= 1
        for side in (baseline, candidate)
    ):
        free.add("command")
    partners: dict[Cell, Cell] = {}
    unclaimed: defaultdict[str, list[Cell]] = defaultdict(list)
    for other in candidate:
        unclaimed[identity(other.settings, free)].append(other)

    def options(cell: Cell, permitted: Collection[str]) -> list[Cell]:
        family = unclaimed[identity(cell.settings, free)]
        return [other for other in family if all(d.key in permitted for d in cell.differences(other))]

    for permitted in ((), free):  # Exact matches first.
        for cell in baseline:
            found = [] if cell in partners else options(cell, permitted)
            if len(found) > 1:
                raise InputError(
                    f"{cell.label} could be compared with {found[0].label} or with {found[1].label}.",
                    "Give a candidate folder that holds only one of them.",
                )
            if found:
                partners[cell] = found[0]
                unclaimed[identity(cell.settings, free)].remove(found[0])
    every_setting = {name for cell in (*baseline, *candidate) for name in cell.settings}
    for cell in baseline:
        if cell not in partners and (unlike := options(cell, free | (every_setting - {"command"}))):
            raise _refusal(cell, min(unlike, key=lambda other: len(cell.differences(other))), free)
    return [(cell, partners.get(cell)) for cell in baseline]


def check_vary(vary: Collection[str], cells: Sequence[Cell]) -> None:
    """Refuse to vary a setting that no cell has."""
    known = sorted({name for cell in cells for name in cell.settings})
    for name in vary:
        if name not in known:
            fix = did_you_mean(name, known, f"These results have: {', '.join(known)}.")
            raise InputError(f"There is no setting {name!r} to vary.", fix)


def _refusal(baseline: Cell, candidate: Cell, free: Collection[str]) -> InputError:
    found = [d for d in baseline.differences(candidate) if d.key not in free]
    listed = "; ".join(
        f"{d.key} is {setting_text(d.a)} in the baseline and {setting_text(d.b)} in the candidate" for d in found
    )
    return InputError(
        f"{baseline.label} was measured under different settings: {listed}.",
        f"Measure both alike. If that difference is what you are testing, add --vary {','.join(d.key for d in found)}",
        {
            "differences": [
                {"name": d.key, "baseline": setting_text(d.a), "candidate": setting_text(d.b)} for d in found
            ]
        },
    )
