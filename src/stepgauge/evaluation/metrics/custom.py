"""A user's own metrics: `--custom_metric NAME=MODULE:FUNCTION[:mean|sum|max|min|last]`."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stepgauge.base import plugins
from stepgauge.base.errors import InputError, did_you_mean
from stepgauge.results.custom_metric import FORM, CustomMetric
from stepgauge.results.episodes import METRIC
from stepgauge.sims.registry import import_modules

if TYPE_CHECKING:
    from torch import Tensor

    from stepgauge.evaluation.metrics.base import Columns
    from stepgauge.protocols import Env


def load_metric(metric: CustomMetric) -> Callable[[Any], Any]:
    """Import a custom metric's function."""
    import_modules([metric.module])
    module = Path(metric.module).stem if metric.module.endswith(".py") else metric.module
    try:
        function: Callable[[Any], Any] = plugins.load(f"{module}:{metric.function}")
    except AttributeError as error:
        raise InputError(
            f"The custom metric {metric.name} needs {metric.function}, which {metric.module} does not have.",
            did_you_mean(metric.function, dir(plugins.load(module)), FORM),
        ) from error
    return function


class CustomMetrics:
    """The `StepMetric` that calls each function with the simulator's own env. None may have a name that is `taken`.

    Attributes:
        latest: What the functions last gave, so that a recording need not call them again.
    """

    def __init__(self, env: Env, metrics: Sequence[CustomMetric], taken: Collection[str]) -> None:
        for metric in metrics:
            if metric.name in taken:
                raise InputError(f"The task already has a figure called {metric.name}.", "Rename the custom metric.")
        self._env, self._functions = env, {metric: load_metric(metric) for metric in metrics}
        self.signals = {METRIC + metric.name: metric.reduction for metric in metrics}
        self.latest: Sequence[Tensor] = ()

    def measure(self, actions: Tensor, is_first: Tensor) -> Sequence[Tensor]:
        self.latest = [self._values(metric, function) for metric, function in self._functions.items()]
        return self.latest

    def columns(self, totals: Columns) -> Columns:
        return {name: totals[name] for name in self.signals}

    def _values(self, metric: CustomMetric, function: Callable[[Any], Any]) -> Tensor:
        import torch

        count = self._env.num_envs
        fix = f"Make {metric.module}:{metric.function} take the env and return one number for each of its {count} envs."
        try:
            given = function(self._env.raw)
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            where = f"{type(error).__name__} at {place.filename}:{place.lineno}"
            raise InputError(f"The custom metric {metric.name} raised {where}: {error}", fix) from error
        try:
            values = torch.as_tensor(getattr(given, "torch", given), device=self._env.device)
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"The custom metric {metric.name} gave a {type(given).__name__}.", fix) from error
        if values.shape not in ((count,), (count, 1)):
            raise InputError(f"The custom metric {metric.name} gave the shape {tuple(values.shape)}.", fix)
        return values.reshape(count)
