"""What `doctor` and `tasks` print."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from stepgauge.base import units
from stepgauge.report.terminal.screen import Screen


def show_doctor(screen: Screen, found: Mapping[str, Any]) -> None:
    """`found` is the JSON form of what `examine` gives."""
    hardware, gpu = found["hardware"], found["gpu"]
    screen.line("Machine", "bold")
    cores = f"{hardware['usable_cores']:g} of {hardware['logical_cores']} logical cores usable"
    rows: list[tuple[str, object]] = [
        ("Python", f"{found['versions']['python']} at {found['python']}"),
        ("CPU", f"{hardware['cpu_name']}, {cores}"),
        ("Memory", f"{hardware['usable_ram_gb']} of {hardware['total_ram_gb']} GiB usable"),
    ]
    for device in gpu.get("devices", ()):
        rows.append((f"cuda:{device['index']}", f"{device['name']}, {units.number(device.get('total_memory_gb'))} GiB"))
    if not gpu["available"]:
        rows.append(("GPU", f"none ({gpu['reason']})"))
    names = ", ".join(dict.fromkeys(process["name"] for process in found["rivals"]))
    screen.fields([*rows, ("Competing", names or "nothing")])

    screen.heading("Simulators")
    screen.fields((status["name"], _state(status)) for status in found["simulators"])
    screen.heading("Extras")
    screen.fields((extra, _extra_state(extra, entry)) for extra, entry in found["extras"].items())
    screen.heading("Programs")
    screen.fields((name, path or "not on the PATH") for name, path in found["programs"].items())
    screen.heading("Versions")
    screen.fields(found["versions"].items())


def show_self_test(screen: Screen, found: Mapping[str, Any]) -> None:
    """`found` is the JSON form of what `self_test` gives."""
    checks, styles = found["checks"], {"passed": "", "failed": "bold red", "not_run": "dim"}
    rows = [(check["name"], check["status"].replace("_", " "), check["detail"]) for check in checks]
    screen.table(["Check", "Result", "Finding"], rows, [styles[check["status"]] for check in checks])
    counts = [f"{sum(check['status'] == status for check in checks)} {status.replace('_', ' ')}" for status in styles]
    screen.heading(f"{', '.join(counts)}, in {units.duration(found['seconds'])}.")
    screen.line(f"To report a problem, attach {found['file']}")


def show_tasks(screen: Screen, tasks: Sequence[Mapping[str, str]]) -> None:
    """One task a line, so that it can be piped into `grep`."""
    width = max((len(task["name"]) for task in tasks), default=0)
    for task in tasks:
        screen.line(f"{task['name']:<{width}}  {task['simulator']}")


def _state(status: Mapping[str, Any]) -> str:
    if status["problem"]:
        return "installed, but it fails to start"
    return f"{status['version']}, {units.count(len(status['tasks']), 'task')}" if status["usable"] else "not installed"


def _extra_state(extra: str, entry: Mapping[str, Any]) -> str:
    if entry["too_old"]:
        return f"{', '.join(entry['too_old'])} is too old for it. If a simulator pins that, use another environment"
    if not entry["missing"]:
        return f"installed, for {entry['for']}"
    return f"lacks {', '.join(entry['missing'])}, for {entry['for']}. In stepgauge's checkout: pip install '.[{extra}]'"
