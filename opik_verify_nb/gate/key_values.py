"""The kinds of value that policy keys take, as parts of their declarations."""

import math
import re
from decimal import Decimal
from typing import Annotated, Any, Literal

from msgspec import Meta

from opik_verify_nb.evidence.grading import Evaluator
from opik_verify_nb.gate.key_kinds import Choice, Key, Switch, known_keys, meant, plain, wrong
from opik_verify_nb.gate.wording import nearest

# A larger value is almost surely a percentage, and would turn the gate off unseen.
MAX_INCREASE = 10
RELATIVE = "not_below_baseline"

Kind = dict[str, Any]
_Name = Annotated[str, Meta(min_length=1)]
# YAML 1.1, which most tools read, takes yes and on as true.
_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def _lower(value: Any) -> Any:
    return value.casefold() if isinstance(value, str) else value


def _share(value: Any, otherwise: Any) -> Any:
    share = meant(value)
    return f"{share / 100 if share > 1 else share:g}" if share and share <= 100 else otherwise


def _increase(value: Any) -> str:
    rise = meant(value) or 0.25
    return f"{rise / 100 if rise >= MAX_INCREASE else rise:g}"


def _distinct(value: Any) -> Any:
    return tuple(dict.fromkeys(value)) if isinstance(value, tuple) else value


def _tags_example(value: Any) -> str:
    written = ",".join(map(str, value)) if isinstance(value, list) else value
    parts = re.split("[,;|]", written) if isinstance(written, str) else []
    return f"[{', '.join(filter(None, map(str.strip, parts))) or 'name'}]"


def whole(least: int) -> Kind:
    return {
        "type": Annotated[int, Meta(ge=least, lt=10**18)],
        "expected": f"a whole number from {least}",
        "example": lambda value: max(least, math.floor(meant(value) or 0)),
        "prepare": lambda value: (
            int(value) if isinstance(value, float) and value.is_integer() else value
        ),
    }


def or_null(kind: Kind) -> Kind:
    return kind | {"type": kind["type"] | None, "expected": f"{kind['expected']}, or null"}


def flag(example: bool) -> Kind:
    return {
        "type": bool,
        "expected": "true or false",
        "example": lambda _: str(example).lower(),
        "prepare": lambda value: _FLAGS.get(str(value).casefold()),
        "control": Switch(),
    }


def word(*choices: str) -> Kind:
    return {
        "type": Literal[choices],
        "expected": " or ".join(choices),
        "example": lambda value: nearest(str(value or ""), choices) or choices[0],
        "prepare": _lower,
        "control": Choice(lambda _: {choice: choice for choice in choices}),
    }


PASS_RATE: Kind = {
    "type": Annotated[float, Meta(ge=0, le=1)] | Literal["not_below_baseline"],
    "expected": f"`{RELATIVE}` or from 0 to 1",
    "example": lambda value: _share(value, RELATIVE),
    "prepare": _lower,
}
SHARE: Kind = {
    # No suite can prove a drop of 0, and 1 is almost surely meant as one point.
    "type": Annotated[float, Meta(gt=0, lt=1)] | None,
    "expected": "a share above 0 and below 1 (0.03 is 3 points), or null",
    "example": lambda value: "0.01" if meant(value) == 1 else _share(value, 0.03),
}
INCREASE: Kind = {
    "type": Annotated[float, Meta(ge=0, lt=MAX_INCREASE)] | None,
    "expected": f"a fraction from 0 to below {MAX_INCREASE} (0.25 is +25%), or null",
    "example": _increase,
}
NAME: Kind = {
    "type": _Name | None,
    "expected": "text",
    "example": lambda value: f'"{value}"' if isinstance(value, int | float) else "name",
}
NAMES: Kind = NAME | {
    "type": _Name | tuple[_Name, ...] | None,
    "expected": "text or a list of names",
    "finish": lambda value: _distinct(value) or None,
}
TAGS: Kind = {
    # Items' tags are split on these, so a tag that holds one would match nothing, unseen.
    "type": tuple[Annotated[str, Meta(pattern="^[^,;|]+$")], ...],
    "expected": "a list of names, with one tag in each entry",
    "example": _tags_example,
    "finish": _distinct,
}

_ENTRY = "[{name: accuracy, threshold: 0.8, direction: higher}]"
_NUMBER: Kind = {
    "type": Decimal,
    "expected": "a number",
    "example": lambda value: meant(value) or 0.8,
    "prepare": lambda value: (
        None if re.search("(?i)nan|inf|e.?[0-9]{3}", str(value)) else str(value)
    ),
}
_EVALUATOR = {
    "name": Key(**NAME),
    "threshold": Key(**_NUMBER),
    "direction": Key(**word("higher", "lower", "none")),
    "minimum": Key(**_NUMBER),
    "maximum": Key(**_NUMBER),
    "max_drop": Key(**_NUMBER),
}


def _check_limits(evaluator: Evaluator) -> None:
    mark, low, high, drop = (
        evaluator.threshold,
        evaluator.minimum,
        evaluator.maximum,
        evaluator.max_drop,
    )
    if evaluator.direction == "none" and (mark is not None or drop is not None):
        raise wrong("direction", "none", "higher or lower for a score that has a limit", "higher")
    if drop is not None and drop < 0:
        raise wrong("max_drop", plain(drop), "a distance, 0 or more", -drop)
    if mark is not None and (
        (low is not None and mark < low) or (high is not None and mark > high)
    ):
        inside = low if low is not None and mark < low else high
        raise wrong("threshold", plain(mark), f"within the range of `{evaluator.name}`", inside)


def _evaluators(entries: list[dict[Any, Any]] | None) -> tuple[Evaluator, ...]:
    evaluators: dict[str, Evaluator] = {}
    for entry in (known_keys(entry, _EVALUATOR) for entry in entries or ()):
        name = _EVALUATOR["name"].read("name", entry.get("name"))
        if name is None or name in evaluators:
            raise wrong("evaluators", entry, "a list in which each has its own `name`", _ENTRY)
        found = evaluators[name] = Evaluator(
            **{
                part: declared.read(part, entry.get(part))
                for part, declared in _EVALUATOR.items()
                if entry.get(part) is not None or part == "direction"
            }
        )
        _check_limits(found)
    return tuple(evaluators.values())


EVALUATORS: Kind = {
    "type": list[dict[Any, Any]] | None,
    "expected": "a list of scores, each with a `name` and a `direction`",
    "example": lambda _: _ENTRY,
    "finish": _evaluators,
}
