"""Turns a workload's declarations into cases that can be called: one for each variant and configuration."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gapline.base.errors import WorkloadFailed
from gapline.base.labels import case_label, config_label
from gapline.harness import device
from gapline.harness.faults import CASE_NOTE
from gapline.harness.workload import Amount, Function, Variant, Workload

_SEED = 2026  # any, so long as every process makes the same inputs


def call_by_name(function: Function, *sources: Mapping[str, Any], convert: Function | None = None) -> Any:
    return function(**arguments_for(function, *sources, convert=convert))


def arguments_for(function: Function, *sources: Mapping[str, Any], convert: Function | None = None) -> dict[str, Any]:
    """The values that a function asks for by the names of its parameters. Later sources win."""
    offered = {name: value for source in sources for name, value in source.items()}
    parameters = inspect.signature(function).parameters
    for name, parameter in parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            break
        if name not in offered and parameter.default is parameter.empty:
            raise WorkloadFailed(f"{function.__name__}() asks for {name!r}, but there is only: {', '.join(offered)}")
    else:
        offered = {name: offered[name] for name in parameters if name in offered}
    return {name: convert(name, value) if convert else value for name, value in offered.items()}


class Problem:
    """The inputs for one set of parameters. Its cases share them, so a wide sweep takes no more memory."""

    def __init__(self, workload: Workload, parameters: dict[str, Any]) -> None:
        self.parameters = parameters
        self.inputs = call_by_name(workload._inputs, {"rng": np.random.default_rng(_SEED)}, parameters)
        if not isinstance(self.inputs, Mapping):
            raise WorkloadFailed(f"{workload._inputs.__name__}() must return a dict of the inputs by name")
        self._uploaded: dict[str, Any] = {}

    def on_device(self, name: str, value: Any) -> Any:
        if not isinstance(value, np.ndarray) or name not in self.inputs:
            return value
        if name not in self._uploaded:
            self._uploaded[name] = device.upload(value, content=name != "out")
        return self._uploaded[name]

    def amount(self, declared: Amount) -> float | None:
        if declared is None:
            return None
        return float(call_by_name(declared, self.parameters, self.inputs) if callable(declared) else declared)


@dataclass(eq=False)
class Case:
    variant: Variant
    axes: dict[str, Any]
    problem: Problem
    out: Any = field(default=None, init=False)
    run: Function = field(init=False)
    has_set_up: bool = field(default=False, init=False)

    @property
    def config(self) -> str:
        return config_label(self.axes)

    @property
    def label(self) -> str:
        return case_label(self.variant.name, self.config)

    @property
    def uses_gpu(self) -> bool:
        return self.variant.role != "cpu"

    def bind(self) -> None:
        function, convert = self.variant.function, None if self.variant.on_host else self.problem.on_device
        arguments = arguments_for(function, self.problem.parameters, self.problem.inputs, self.axes, convert=convert)
        self.out = arguments.get("out")
        self.run = lambda: function(**arguments)

    def first_call(self) -> Any:
        """Does the set-up, if the variant has any, and then the work."""
        result = self.run()
        if callable(result):
            self.run, self.has_set_up = result, True
            result = self.run()
        self.wait()
        return result

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            error.add_note(f"{CASE_NOTE}{self.label}")
            raise

    def wait(self) -> None:
        if self.uses_gpu:
            device.synchronize()


def expand(workload: Workload, variants: list[Variant], overrides: dict[str, Any]) -> list[Case]:
    problems: dict[str, Problem] = {}
    cases: dict[str, Case] = {}
    for variant in variants:
        for configuration in variant.configurations():
            axes = {axis: overrides.get(axis, value) for axis, value in configuration.items()}
            parameters = {
                name: axes.get(name, overrides.get(name, usual)) for name, usual in workload._defaults.items()
            }
            key = config_label(parameters)
            if key not in problems:
                problems[key] = Problem(workload, parameters)
            case = Case(variant, axes, problems[key])
            cases.setdefault(case.label, case)
    return list(cases.values())
