"""Reading a suite: a YAML matrix of tasks, env counts and overrides. Every fault is refused with its line."""

from __future__ import annotations

import math
import os
import re
import shlex
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields
from itertools import product
from pathlib import Path
from typing import Any

from stepgauge.agents.registry import LEARNERS
from stepgauge.base.errors import InputError, did_you_mean
from stepgauge.base.files import StrPath
from stepgauge.base.yamlfile import KeyPath, YamlDocument, read_yaml_document
from stepgauge.bench.options import OPTIONS, parse_options
from stepgauge.measure.backends.registry import backend_names
from stepgauge.protocols import TaskRequest
from stepgauge.sims.overrides import override_word, parse_overrides
from stepgauge.sims.registry import simulator_names

BUILT_IN = ("non_rl", "training", "micro")
MOST_CELLS = 2000
MOST_LAUNCHES = 1000

_ALIASES = {"task": "tasks", "import": "imports", "num_steps": "num_frames"}
_OPTION_NAMES = {slot.name for options in OPTIONS.values() for slot in fields(options)}


@dataclass(frozen=True)
class SuiteCell:
    """One benchmark of one task, env count and set of overrides.

    Attributes:
        requires: Simulators, RL libraries, "cuda" or "cpu". Without all of them the cell is left out.
        place: Where the file asks for it.
    """

    benchmark: str
    request: TaskRequest
    options: Mapping[str, Any]
    launches: int
    backends: list[str] | None
    timeout: float | None
    requires: list[str]
    place: str


def read_suite(name_or_file: StrPath) -> list[SuiteCell]:
    """The cells of a built-in suite or a file."""
    name = os.path.expanduser(name_or_file)
    if name not in BUILT_IN and not os.path.exists(name):
        fix = did_you_mean(name, BUILT_IN, f"Give a YAML file, or one of: {', '.join(BUILT_IN)}.")
        raise InputError(f"There is no suite or file {name!r}.", fix)
    reader = _Reader(
        read_yaml_document(Path(__file__).with_name("suites") / f"{name}.yaml" if name in BUILT_IN else name)
    )
    cells: list[SuiteCell] = []
    for cell in reader.cells():
        cells.append(cell)
        if len(cells) > MOST_CELLS:
            raise InputError(f"{cell.place}: the suite passes the limit of {MOST_CELLS:,} configurations.", "Split it.")
    return cells


class _Reader:
    """Keys at the top of the file are defaults for each entry of `benchmarks`, or are themselves the only entry."""

    def __init__(self, document: YamlDocument) -> None:
        self._document = document
        self._checks: dict[str, Callable[[Any, KeyPath], Any]] = {
            "benchmark": lambda value, at: self._choice(value, at, list(OPTIONS)),
            "tasks": lambda value, at: self._each(value, at, self._text),
            "num_envs": lambda value, at: self._each(value, at, self._whole),
            "overrides": self._variants,
            "launches": lambda value, at: self._whole(value, at, most=MOST_LAUNCHES),
            "seed": lambda value, at: self._whole(value, at, least=0),
            "device": self._device,
            "enable_cameras": lambda value, at: self._need(isinstance(value, bool), value, at, "true or false"),
            "imports": lambda value, at: self._each(value, at, self._text, may_be_empty=True),
            "rl_library": lambda value, at: self._choice(value, at, list(LEARNERS)),
            "agent": self._text,
            "kit_args": self._text,
            "timeout": self._seconds,
            "benchmark_backend": lambda value, at: self._placed(at, backend_names, self._each(value, at, self._text)),
            "requires": lambda value, at: self._each(value, at, self._requirement, may_be_empty=True),
        }

    def cells(self) -> Iterator[SuiteCell]:
        top = self._entry(self._document.data, (), extra=("name", "benchmarks"))
        listed, at = top.get("benchmarks", ([{}], ()))
        self._need(isinstance(listed, list) and bool(listed), listed, at, "a list of entries, each starting with `- `")
        entries = [(self._entry(data, (*at, index)), (*at, index) if at else ()) for index, data in enumerate(listed)]
        used: set[str] = set()
        for own, where in entries:
            given = {**top, **own}
            benchmark = given.get("benchmark", ("step",))[0]
            fitting = {slot.name for slot in fields(OPTIONS[benchmark])}
            used |= fitting
            # An option at the top applies to the entries whose benchmark has it.
            options = {key: given[key] for key in given if key in fitting or (key in own and key in _OPTION_NAMES)}
            for key, (value, place) in options.items():
                self._placed(place, parse_options, benchmark, {key: value})
            values = {key: value for key, (value, _) in given.items()}
            yield from self._matrix(benchmark, values, {key: values[key] for key in options}, where)
        for key in sorted(top.keys() & _OPTION_NAMES - used):
            raise self._error(top[key][1], f"no benchmark in this suite takes {key}", "Remove it, or set `benchmark`.")

    def _matrix(
        self, benchmark: str, given: dict[str, Any], options: dict[str, Any], at: KeyPath
    ) -> Iterator[SuiteCell]:
        if "tasks" not in given:
            raise self._error(at, "no task is named", "Add a line such as `tasks: [Gauge-Cartpole]`.")
        sizes = given.get("num_envs", [None if benchmark == "startup" else 4096])
        keys = ["seed", "device", "enable_cameras", "imports", "kit_args"]
        keys += ["rl_library", "agent"] if benchmark == "train" else []
        shared = {key: given[key] for key in keys if key in given}
        for task, num_envs, overrides in product(given["tasks"], sizes, given.get("overrides", [[]])):
            yield SuiteCell(
                benchmark,
                TaskRequest(task, num_envs, overrides=overrides, **shared),
                options,
                launches=given.get("launches", 3),
                backends=given.get("benchmark_backend"),
                timeout=given.get("timeout"),
                requires=given.get("requires", []),
                place=self._document.place(*at),
            )

    def _entry(self, data: Any, at: KeyPath, extra: tuple[str, ...] = ()) -> dict[str, tuple[Any, KeyPath]]:
        """Each key's checked value, and its place."""
        if not isinstance(data, dict):
            what = "the suite is empty" if data is None and not at else "expected lines of `key: value`"
            raise self._error(at, what, "Start with a line such as `tasks: [Gauge-Cartpole]`.")
        known, entry = [*self._checks, *extra, *sorted(_OPTION_NAMES)], {}
        for typed, value in data.items():
            key, place = str(typed).replace("-", "_"), (*at, typed)
            key = _ALIASES.get(key, key)
            if key not in known:
                fix = did_you_mean(key, known, f"The keys are: {', '.join(known)}.")
                raise self._error(place, f"unknown key {typed!r}", fix)
            if key in entry:
                raise self._error(place, f"{key} is given twice", "Keep one of the two.")
            entry[key] = self._checks[key](value, place) if key in self._checks else value, place
        return entry

    def _variants(self, value: Any, at: KeyPath) -> list[list[str]]:
        """A mapping is a matrix of its keys' lists. A list holds alternatives, each one or more words."""
        if not isinstance(value, dict):
            return self._each([] if value is None else value, at, self._variant, may_be_empty=True) or [[]]
        axes = [
            self._each(values, (*at, key), lambda item, place, key=key: self._variant({key: item}, place)[0])
            for key, values in value.items()
        ]
        if math.prod(map(len, axes)) > MOST_CELLS:
            raise self._error(at, f"the overrides pass the limit of {MOST_CELLS:,} configurations", "Split the suite.")
        return [list(words) for words in product(*axes)]

    def _variant(self, value: Any, at: KeyPath) -> list[str]:
        if isinstance(value, dict):
            words = [override_word(str(key), item) for key, item in value.items()]
        elif isinstance(value, list):
            words = self._each(value, at, self._text, may_be_empty=True)
        else:
            self._need(isinstance(value, str), value, at, "key=value words")
            try:
                words = shlex.split(value)
            except ValueError as error:
                raise self._error(at, "a quote is not closed", "Correct it there.") from error
        self._placed(at, parse_overrides, words)
        return words

    def _each(self, value: Any, at: KeyPath, check: Callable[..., Any], may_be_empty: bool = False) -> list[Any]:
        """One value, or a list of them."""
        if not isinstance(value, list):
            return [check(value, at)]
        self._need(bool(value) or may_be_empty, value, at, "at least one value")
        return [check(item, (*at, index)) for index, item in enumerate(value)]

    def _text(self, value: Any, at: KeyPath) -> Any:
        return self._need(isinstance(value, str) and bool(value.strip()), value, at, "text")

    def _whole(self, value: Any, at: KeyPath, least: int = 1, most: int = 2**31 - 1) -> Any:
        wanted = f"a whole number from {least} to {most:,}"
        return self._need(type(value) is int and least <= value <= most, value, at, wanted)

    def _seconds(self, value: Any, at: KeyPath) -> Any:
        return self._need(type(value) in (int, float) and 0 < value < math.inf, value, at, "a number of seconds")

    def _device(self, value: Any, at: KeyPath) -> Any:
        return self._need(bool(re.fullmatch(r"cpu|cuda(:\d+)?", str(value))), value, at, "cpu, cuda or cuda:N")

    def _requirement(self, value: Any, at: KeyPath) -> Any:
        return self._choice(value, at, [*simulator_names(), *LEARNERS, "cuda", "cpu"])

    def _choice(self, value: Any, at: KeyPath, choices: list[str]) -> Any:
        return self._need(value in choices, value, at, f"one of: {', '.join(choices)}")

    def _need(self, holds: bool, value: Any, at: KeyPath, wanted: str) -> Any:
        if not holds:
            key = next(part for part in reversed(at) if isinstance(part, str)) if at else "the suite"
            shown = "empty" if value is None else f"{'the text ' if isinstance(value, str) else ''}{value!r:.80}"
            raise self._error(at, f"{key} is {shown}", f"Give it {wanted}.")
        return value

    def _placed(self, at: KeyPath, check: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return check(*arguments)
        except InputError as error:
            raise InputError(f"{self._document.place(*at)}: {error.problem}", error.fix) from error

    def _error(self, at: KeyPath, problem: str, fix: str) -> InputError:
        return InputError(f"{self._document.place(*at)}: {problem}.", fix)
