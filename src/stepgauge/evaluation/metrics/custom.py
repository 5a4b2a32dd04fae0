"""A user's own metrics: `--custom_metric NAME=MODULE:FUNCTION[:mean|sum|max|min|last]`."""

from __future__ import annotations

import re
import traceback
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stepgauge.base import plugins
from stepgauge.base.errors import InputError, did_you_mean
from stepgauge.results.episodes import METRIC
from stepgauge.sims.registry import import_modules

if TYPE_CHECKING:
    from torch import Tensor

    from stepgauge.evaluation.metrics.base import Columns
    from stepgauge.protocols import Env

_REDUCTIONS = ("mean", "sum", "max", "min", "last")
_FORM = "Write it as NAME=MODULE:FUNCTION, and add :sum, :max, :min or :last for other than the mean over an episode."


@dataclass(frozen=True)
class MetricSpec:
    """A custom metric as the user named it. Nothing is imported until `load`."""

    name: str
    module: str
    function: str
    reduction: str

    @classmethod
    def parse(cls, word: str) -> MetricSpec:
        parts = re.fullmatch(r"\s*([A-Za-z_]\w*)\s*=\s*([^:]+):([\w.]+)(?::(\w+))?\s*", word)
        if not parts:
            raise InputError(f"Cannot read the custom metric {word!r}.", _FORM)
        if (reduction := (parts[4] or "mean").lower()) not in _REDUCTIONS:
            raise InputError(f"There is no reduction {parts[4]!r}.", did_you_mean(reduction, _REDUCTIONS, _FORM))
        return cls(parts[1], parts[2], parts[3], reduction)

    def __str__(self) -> str:
        return f"{self.name}={self.module}:{self.function}" + f":{self.reduction}" * (self.reduction != "mean")

    def load(self) -> Callable[[Any], Any]:
        import_modules([self.module])
        module = Path(self.module).stem if self.module.endswith(".py") else self.module
        try:
            function: Callable[[Any], Any] = plugins.load(f"{module}:{self.function}")
        except AttributeError as error:
            raise InputError(
                f"The custom metric {self.name} needs {self.function}, which {self.module} does not have.",
                did_you_mean(self.function, dir(plugins.load(module)), _FORM),
            ) from error
        return function


class CustomMetrics:
    """The `StepMetric` that calls each function with the simulator's own env. None may have a name that is `taken`."""

    def __init__(self, env: Env, specs: Sequence[MetricSpec], taken: Collection[str]) -> None:
        for spec in specs:
            if spec.name in taken:
                raise InputError(f"The task already has a figure called {spec.name}.", "Rename the custom metric.")
        self._env, self._functions = env, {spec: spec.load() for spec in specs}
        self.signals = {METRIC + spec.name: spec.reduction for spec in specs}

    def measure(self, actions: Tensor, is_first: Tensor) -> Sequence[Tensor]:
        return [self._values(spec, function) for spec, function in self._functions.items()]

    def columns(self, totals: Columns) -> Columns:
        return {name: totals[name] for name in self.signals}

    def _values(self, spec: MetricSpec, function: Callable[[Any], Any]) -> Tensor:
        import torch

        count = self._env.num_envs
        fix = f"Make {spec.module}:{spec.function} take the env and return one number for each of its {count} envs."
        try:
            given = function(self._env.raw)
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            where = f"{type(error).__name__} at {place.filename}:{place.lineno}"
            raise InputError(f"The custom metric {spec.name} raised {where}: {error}", fix) from error
        try:
            values = torch.as_tensor(getattr(given, "torch", given), device=self._env.device)
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"The custom metric {spec.name} gave a {type(given).__name__}.", fix) from error
        if values.shape not in ((count,), (count, 1)):
            raise InputError(f"The custom metric {spec.name} gave the shape {tuple(values.shape)}.", fix)
        return values.reshape(count)
