"""The Policy tab's controls: one for each key, and the policy value that a change to it means."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from opik_verify_nb.analysis import distributions
from opik_verify_nb.analysis.group_keys import is_check, offered_fields
from opik_verify_nb.analysis.margins import margins
from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.gate import keys
from opik_verify_nb.gate.criteria.budgets import COST, LATENCY
from opik_verify_nb.gate.decision import Decision
from opik_verify_nb.gate.key_kinds import Choice, Names, Slider
from opik_verify_nb.gate.keys import KEYS, Keys
from opik_verify_nb.gate.wording import count, increase
from opik_verify_nb.views.plain import one_line

Control = dict[str, Any]

_MOST_CHOICES = 16
_BETTER = ("higher", "lower")
# Any other heading follows these.
_HEADINGS = (keys.OUTCOMES, keys.BUDGETS, keys.EVIDENCE)
# An argument of `what_if` that belongs to the suite, and so is no key of the policy.
_THRESHOLD = "pass_threshold"


class Controls:
    """The controls that the policy's keys declare. Their ranges stay put as they move."""

    def __init__(self, decision: Decision):
        self._decision, self._comparison = decision, decision.comparison
        self.real = {_THRESHOLD: decision.context.changes.get(_THRESHOLD), **decision.policy.values}
        self._declared = {name: key.control for name, key in KEYS.items() if key.control}
        self._declared[_THRESHOLD] = Choice(self._thresholds)
        self._margins = {row.key: row for row in margins(decision).itertuples() if row.key}
        self._choices = {
            key: _first(_names(self.real[key]), self._on_offer(control))
            for key, control in self._declared.items()
            if isinstance(control, Names)
        }
        self._ranges = [
            distributions.score_range(decision, name) for name in self._choices["evaluators"]
        ]

    def groups(self, values: Mapping[str, Any]) -> dict[str, list[Control]]:
        """The controls under their headings, set to `values`."""
        groups: dict[str, list[Control]] = {heading: [] for heading in _HEADINGS}
        for key in self._declared:
            heading = KEYS[key].heading if key in KEYS else keys.OUTCOMES
            state = {"key": key, "value": values[key], "changed": values[key] != self.real[key]}
            groups.setdefault(heading, []).extend(state | c for c in self._controls(key, values))
        return {heading: controls for heading, controls in groups.items() if controls}

    def read(self, values: Mapping[str, Any], control: str, value: Any) -> tuple[str, Any]:
        """The key that a control sets, and its new value. The policy itself checks that value.

        Args:
            values: The policy as the controls have it now.
            control: A key, then any of `:off`, `:POSITION` and `:POSITION:PART[:off]`.
            value: What the control holds: text, or a checkbox's state.
        """
        key, _, part = control.partition(":")
        match self._declared[key]:
            case Names(of="scores"):
                return key, self._evaluators(values[key], *part.split(":"), value=value)
            case Names():
                return key, self._toggled(key, values[key], self._choices[key][int(part)], value)
            case Slider() as slider if part == "off":
                return key, slider.off_value if value else self._turned_on(key, slider)
            case _ if value == "":
                return key, None
            case declared if isinstance(declared, Slider) or key == _THRESHOLD:
                return key, _number(value)
        return key, value

    def _controls(self, key: str, values: Mapping[str, Any]) -> list[Control]:
        match self._declared[key]:
            case Slider() as slider:
                return [self._slider(key, slider, values[key])]
            case Choice(options=options):
                offered, real = dict(options(self._comparison)), self.real[key]
                own = {} if real is None or str(real) in offered else {str(real): str(real)}
                return [{"kind": "choice", "options": offered | own}]
            case Names(of="scores"):
                return [self._score(number, values) for number in range(len(self._ranges))]
            case Names():
                chosen = _names(values[key])
                ticks = [(one_line(name, 40), name in chosen) for name in self._choices[key]]
                return [{"kind": "toggles", "options": ticks}]
        return [{"kind": "switch"}]

    def _on_offer(self, control: Names) -> Iterable[str]:
        if control.of == "tags":
            return self._comparison.pair.tags["tag"].value_counts().index
        if control.of == "fields":
            return [name for name in offered_fields(self._decision) if not is_check(name)]
        return self._decision.scores["name"].tolist()

    def _thresholds(self, comparison: Comparison) -> dict[str, str]:
        runs = min(comparison.items["baseline_runs_total"].to_numpy().max(initial=1), 100)
        own = {} if self.real[_THRESHOLD] else {"": "each item's own"}
        return own | {str(n): count(n, "passed run") for n in range(1, runs + 1)}

    def _slider(self, key: str, slider: Slider, value: Any) -> Control:
        """A slider that reaches the real value, and the one at which its criterion would pass."""
        reached = [self.real[key], self._margins[key].passes_at if key in self._margins else None]
        highs = [n for n in reached if isinstance(n, int | float) and not math.isnan(n)]
        steps = math.ceil(round(max([slider.high(self._comparison), *highs]) / slider.step, 9))
        control = _slider(key, slider.low, round(steps * slider.step, 9), slider.step)
        control["is_off"] = slider.off is not None and value == slider.off_value
        return control | ({"off": slider.off} if slider.off else {}) | self._hint(key)

    def _hint(self, key: str) -> Control:
        if (budget := next((b for b in (LATENCY, COST) if b.key == key), None)) is None:
            return {}
        rise = (self._decision.results[budget.name].observed or {}).get("increase")
        hint = "no figure to compare" if rise is None else f"{budget.label} {increase(rise)}"
        return {"hint": hint}

    def _turned_on(self, key: str, slider: Slider) -> float:
        """The real value, else the default, else the limit that the criterion has now."""
        for value in (self.real[key], getattr(Keys, key), slider.start):
            if value not in (slider.off_value, None):
                return value
        limit = self._margins[key].limit if key in self._margins else slider.low
        return round(math.floor(round(limit / slider.step, 9)) * slider.step, 9)

    def _toggled(self, key: str, now: Any, name: str, on: bool) -> Any:
        names = [other for other in _names(now) if other != name] + [name] * on
        if set(names) == set(_names(self.real[key])):
            return self.real[key]
        # A key that is null by default takes one name as it is.
        always_list = getattr(Keys, key) is not None
        return names if always_list or names[1:] else next(iter(names), None)

    def _score(self, position: int, values: Mapping[str, Any]) -> Control:
        name, (low, high) = self._choices["evaluators"][position], self._ranges[position]
        now, real = (_named(v["evaluators"], name) for v in (values, self.real))
        ends = [low, high, *([real["threshold"]] if "threshold" in real else [])]
        span = max(ends) - min(ends) or 1
        step = 10.0 ** math.floor(math.log10(span / 20))
        low, high = math.floor(min(ends) / step) * step, math.ceil(max(ends) / step) * step
        ranges = {"threshold": (low, high), "max_drop": (0, max(span, real.get("max_drop", 0)))}
        limits = [
            _slider(f"evaluators:{position}:{part}", round(a, 12), round(b, 12), step)
            | {"name": part, "value": now.get(part), "changed": now.get(part) != real.get(part)}
            for part, (a, b) in ranges.items()
            if now.get("direction") in _BETTER
        ]
        control = {"key": f"evaluators:{position}", "kind": "score", "name": one_line(name, 60)}
        return control | {"changed": now != real, "value": now.get("direction"), "limits": limits}

    def _evaluators(
        self, now: list[Any], position: str, part: str, off: str = "", *, value: Any
    ) -> Any:
        """The evaluators with one part of one set: its direction, a limit, or a limit's box."""
        name, (low, high) = self._choices["evaluators"][int(position)], self._ranges[int(position)]
        real = _named(self.real["evaluators"], name)
        entry = dict(_named(now, name) or real or {"name": name})
        if part == "direction":
            if entry.get(part) not in _BETTER:
                entry = real | entry
            entry[part] = value
            if value not in _BETTER:
                entry |= {"threshold": None, "max_drop": None}
        elif off:
            usual = (low + high) / 2 if part == "threshold" else (high - low) / 20
            entry[part] = None if value else real.get(part, float(f"{usual:.2g}"))
        else:
            entry[part] = _number(value)
        entry = {key: kept for key, kept in entry.items() if kept is not None}
        entries = {e["name"]: e for e in now} | {name: entry}
        order = self._choices["evaluators"]
        return [entries[n] for n in order if entries.get(n, {}).get("direction")]


def _slider(key: str, low: float, high: float, step: float = 1) -> Control:
    return {"key": key, "kind": "slider", "low": low, "high": high, "step": step}


def _first(own: list[str], others: Iterable[str]) -> list[str]:
    """All of the policy's own names, then others up to a number that fits."""
    return list(dict.fromkeys([*own, *others]))[: max(_MOST_CHOICES, len(own))]


def _names(value: Any) -> list[str]:
    """The names that a key holds: one, a list of them, or those of its evaluators."""
    entries = [value] if isinstance(value, str) else value or ()
    return [entry if isinstance(entry, str) else entry["name"] for entry in entries]


def _named(entries: list[dict[str, Any]], name: str) -> dict[str, Any]:
    return next((entry for entry in entries if entry["name"] == name), {})


def _number(text: str) -> int | float:
    number = float(text)
    return int(number) if number.is_integer() else number
