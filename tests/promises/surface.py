"""Everything that a user's program may rely on, one line each.

After adding to it, record the additions:  python tests/promises/surface.py >> tests/promises/surface.txt
"""

import importlib
import inspect
from pathlib import Path

import stepgauge
from stepgauge.cli.dispatch import parser_of
from stepgauge.cli.verbs import VERBS
from stepgauge.results.spec import EvalFlags
from stepgauge.workflows.export import EXPORT_FLAGS

RECORD = Path(__file__).with_name("surface.txt")

# What the manual and the examples tell people to import from below the top level.
IN_MODULES = {
    "stepgauge.base.errors": "InputError did_you_mean",
    "stepgauge.protocols": "ActionSpace Env Simulator Step Task TaskRequest untimed",
    "stepgauge.sims.builtin.excavator.soil": "Soil cut",
    "stepgauge.sims.devices": "cpu_only",
    "stepgauge.sims.overrides": "apply_overrides parse_overrides set_value",
    "stepgauge.sims.viewing": "View Viewer no_window",
}


def _parameters(name, function):
    yield name
    try:
        parameters = [one for one in inspect.signature(function).parameters.values() if one.name != "self"]
    except ValueError:  # A class with a built-in constructor.
        return
    for place, one in enumerate(parameters):
        if one.annotation == "Unpack[EvalFlags]":
            keywords = EXPORT_FLAGS if name == "export" else EvalFlags.__annotations__
            yield from (f"{name}({keyword}){end}" for keyword in keywords for end in ("", " is optional"))
        position = f" at {place}" if one.kind is one.POSITIONAL_OR_KEYWORD else ""
        yield f"{name}({one.name}{position})"
        if one.default is not one.empty:
            yield f"{name}({one.name}) is optional"


def public_names():
    yield from ((name, getattr(stepgauge, name)) for name in stepgauge.__all__)
    for module, names in IN_MODULES.items():
        yield from ((f"{module}.{name}", getattr(importlib.import_module(module), name)) for name in names.split())


def surface():
    for name, value in public_names():
        yield from _parameters(name, value)
        for member, method in inspect.getmembers(value) if inspect.isclass(value) else ():
            if (
                member[0] != "_"
                and inspect.isroutine(method)
                and getattr(method, "__module__", "").startswith("stepgauge")
            ):
                yield from _parameters(f"{name}.{member}", method)
            elif member[0] != "_" and isinstance(method, property):
                yield f"{name}.{member}"
    for verb in VERBS:
        yield from (f"stepgauge {verb} {flag}" for flag in parser_of(verb)._option_string_actions)


if __name__ == "__main__":
    recorded = set(RECORD.read_text().splitlines())
    for line in surface():
        if line not in recorded:
            print(line)
