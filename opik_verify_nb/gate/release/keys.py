"""The release policy's keys, their defaults, and the values that each accepts."""

import math
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, fields
from decimal import Decimal
from numbers import Real
from typing import Any, Literal

from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.results import Evaluator
from opik_verify_nb.gate.wording import nearest

# Opik's own tooling reads the same file, and refuses these.
OWN_KEYS = ("max_missing", "subgroup_min_items", "review_unstable", "evaluators", "baseline_run_id")
# A larger value is almost surely a percentage, and would turn the gate off unseen.
MAX_INCREASE = 10

_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_EVALUATOR_KEYS = ("name", "threshold", "direction", "minimum", "maximum")


@dataclass(frozen=True, kw_only=True)
class Keys:
    """The values of a release policy, checked when it is made. `docs/policy.md` explains each."""

    min_items: int = 10
    max_regressions: int = 0
    pass_rate: float | Literal["not_below_baseline"] = "not_below_baseline"
    safety_tags: tuple[str, ...] = ("safety",)
    subgroup_key: str | tuple[str, ...] | None = None
    latency_p90_max_increase: float | None = 0.25
    cost_per_item_max_increase: float | None = 0.25
    flaky_policy: Literal["exclude", "count"] = "exclude"
    judge_validated: bool = False
    max_missing: int = 0
    subgroup_min_items: int = 1
    review_unstable: bool = True
    evaluators: tuple[Evaluator, ...] = ()
    baseline_run_id: str | None = None

    def __post_init__(self) -> None:
        for key, read in _READERS.items():
            object.__setattr__(self, key, read(key, getattr(self, key)))

    @property
    def subgroup_keys(self) -> tuple[str, ...]:
        key = self.subgroup_key
        return (key,) if isinstance(key, str) else key or ()

    @property
    def values(self) -> dict[str, Any]:
        """Every key, as JSON values."""
        return {key.name: _plain(getattr(self, key.name)) for key in fields(Keys)}


def known_keys(values: Mapping[Any, Any], keys: tuple[str, ...] = ()) -> dict[str, Any]:
    """`values` with each key in its own spelling. An unknown or repeated key is an error."""
    keys, found = keys or tuple(_READERS), {}
    for written, value in values.items():
        key = str(written).strip().casefold()
        if key not in keys:
            near = nearest(key, keys) or next((k for k in keys if key and key in k), None)
            step = f"Did you mean `{near}`?" if near else f"Use one of: {', '.join(keys)}."
            raise VerifyError("bad_policy", f"The policy has an unknown key, `{key[:60]}`.", step)
        if key in found:
            raise VerifyError("bad_policy", f"The policy repeats `{key}`.", "Keep one of them.")
        found[key] = value
    return found


def _plain(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_plain(element) for element in value]
    if isinstance(value, Evaluator):
        written = {key: getattr(value, key) for key in _EVALUATOR_KEYS}
        return {key: _plain(part) for key, part in written.items() if part is not None}
    if isinstance(value, Decimal):
        return float(value) if Decimal(repr(float(value))) == value else str(value)
    return value


def _wrong(key: str, value: Any, expected: str, example: Any) -> VerifyError:
    shown = "empty" if value is None else repr(value)[:60]
    message = f"The policy's `{key}` is {shown}, but must be {expected}."
    return VerifyError("bad_policy", message, f"Write, for example, `{key}: {example}`.")


def _is_number(value: Any) -> bool:
    number = isinstance(value, Real) and not isinstance(value, bool)
    return number and abs(value) < 1e18


def _meant(value: Any) -> float | None:
    """The number that a wrong value seems to mean, to suggest and never to use."""
    found = re.fullmatch(r"\s*\+?(\d{1,9}(?:[.,]\d+)?)\s*(%?)\s*", str(value))
    return float(found[1].replace(",", ".")) / (100 if found[2] else 1) if found else None


def _whole(least: int) -> Callable[[str, Any], int]:
    def read(key: str, value: Any) -> int:
        if _is_number(value) and value >= least and value == int(value):
            return int(value)
        example = max(least, math.floor(_meant(value) or 0))
        raise _wrong(key, value, f"a whole number from {least}", example)

    return read


def _pass_rate(key: str, value: Any) -> float | str:
    if isinstance(value, str) and value.strip().casefold() == "not_below_baseline":
        return "not_below_baseline"
    if _is_number(value) and 0 <= value <= 1:
        return float(value)
    meant = _meant(value)
    example = f"{meant / 100 if meant > 1 else meant:g}" if meant and meant <= 100 else None
    raise _wrong(key, value, "`not_below_baseline` or from 0 to 1", example or "not_below_baseline")


def _increase(key: str, value: Any) -> float | None:
    if value is None:
        return None
    if _is_number(value) and 0 <= value < MAX_INCREASE:
        return float(value)
    meant = _meant(value) or 0.25
    expected = f"a fraction from 0 to below {MAX_INCREASE} (0.25 is +25%), or null"
    raise _wrong(key, value, expected, f"{meant / 100 if meant >= MAX_INCREASE else meant:g}")


def _flag(key: str, value: Any) -> bool:
    # YAML 1.1, which most tools read, takes yes and on as true.
    if (flag := _FLAGS.get(str(value).casefold())) is None:
        raise _wrong(key, value, "true or false", str(getattr(Keys, key)).lower())
    return flag


def _word(*choices: str) -> Callable[[str, Any], Any]:
    def read(key: str, value: Any) -> str:
        if (word := str(value).strip().casefold()) in choices:
            return word
        raise _wrong(key, value, " or ".join(choices), nearest(word, choices) or choices[0])

    return read


def _names(key: str, value: Any) -> tuple[str, ...]:
    if isinstance(value, list | tuple) and all(isinstance(v, str) and v.strip() for v in value):
        return tuple(dict.fromkeys(str(name).strip() for name in value))
    raise _wrong(key, value, "a list of names", f"[{value if isinstance(value, str) else 'name'}]")


def _tags(key: str, value: Any) -> tuple[str, ...]:
    tags = _names(key, value)
    # Items' tags are split on these, so a tag that holds one would match nothing, unseen.
    if any(re.search("[,;|]", tag) for tag in tags):
        example = ", ".join(part.strip() for part in re.split("[,;|]", ",".join(tags)))
        raise _wrong(key, value, "a list with one tag in each entry", f"[{example}]")
    return tags


def _name(key: str, value: Any) -> str | None:
    if value is None or (isinstance(value, str) and value.strip()):
        return value and str(value).strip()
    raise _wrong(key, value, "text", f'"{value}"' if _is_number(value) else "name")


def _subgroup_key(key: str, value: Any) -> str | tuple[str, ...] | None:
    return (_names(key, value) or None) if isinstance(value, list | tuple) else _name(key, value)


def _mark(key: str, value: Any) -> Decimal:
    if not isinstance(value, bool):
        with suppress(ArithmeticError, ValueError):
            if math.isfinite(mark := Decimal(str(value))):
                return mark
    raise _wrong(key, value, "a number", _meant(value) or 0.8)


def _evaluators(key: str, value: Any) -> tuple[Evaluator, ...]:
    example = "[{name: accuracy, threshold: 0.8, direction: higher}]"
    entries = _plain(tuple(value)) if isinstance(value, list | tuple) else value
    if entries is None:
        return ()
    if not isinstance(entries, list) or not all(isinstance(entry, Mapping) for entry in entries):
        raise _wrong(key, value, "a list of pass marks", example)
    evaluators: dict[str, Evaluator] = {}
    for entry in (known_keys(entry, _EVALUATOR_KEYS) for entry in entries):
        name = _name("name", entry.get("name"))
        if name is None or name in evaluators:
            raise _wrong(key, entry, "a list in which each has its own `name`", example)
        threshold = _mark("threshold", entry.get("threshold"))
        low, high = (
            None if entry.get(end) is None else _mark(end, entry[end])
            for end in ("minimum", "maximum")
        )
        if (low is not None and threshold < low) or (high is not None and threshold > high):
            inside = low if low is not None and threshold < low else high
            raise _wrong("threshold", entry["threshold"], f"within the range of `{name}`", inside)
        direction = _word("higher", "lower")("direction", entry.get("direction"))
        evaluators[name] = Evaluator(
            name=name, threshold=threshold, direction=direction, minimum=low, maximum=high
        )
    return tuple(evaluators.values())


_READERS: Mapping[str, Callable[[str, Any], Any]] = {
    "min_items": _whole(0),
    "max_regressions": _whole(0),
    "pass_rate": _pass_rate,
    "safety_tags": _tags,
    "subgroup_key": _subgroup_key,
    "latency_p90_max_increase": _increase,
    "cost_per_item_max_increase": _increase,
    "flaky_policy": _word("exclude", "count"),
    "judge_validated": _flag,
    "max_missing": _whole(0),
    "subgroup_min_items": _whole(1),
    "review_unstable": _flag,
    "evaluators": _evaluators,
    "baseline_run_id": _name,
}
