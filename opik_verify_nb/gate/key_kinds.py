"""What a policy key is: the values that it takes, and the control that sets it."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict, dataclass, field, is_dataclass
from decimal import Decimal
from numbers import Real
from typing import Any

import msgspec
import numpy as np

from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.gate.wording import nearest


@dataclass(frozen=True, kw_only=True)
class Slider:
    """A number. With `off`, a box of that name sets the key to `off_value`.

    `start` is its value once that box is cleared, if the key is off by default.
    """

    low: float = 0
    high: Callable[[Comparison], float]
    step: float = 1
    off: str | None = None
    off_value: Any = None
    start: float | None = None


@dataclass(frozen=True)
class Choice:
    """One of some values, by their labels. The empty value is null."""

    options: Callable[[Comparison], Mapping[str, str]]


@dataclass(frozen=True)
class Names:
    """Any of the suite's `tags`, `fields` or, with their pass marks, `scores`."""

    of: str


@dataclass(frozen=True)
class Switch:
    """True or false."""


@dataclass(frozen=True, kw_only=True)
class Key:
    """One key's declaration. Its validation, its YAML and its control all follow from this.

    Attributes:
        type: The values that it takes, as msgspec checks them.
        expected: The same in words.
        example: A right value, near a wrong one if it can be.
        prepare: What a value as people type it means, before it is checked.
        finish: The value to keep, once it is checked. It may refuse it too.
        heading: Where its control stands.
        in_opik: Whether Opik's own tooling, which reads the same file, knows the key.
    """

    type: Any
    expected: str
    example: Callable[[Any], Any]
    prepare: Callable[[Any], Any] = lambda value: value
    finish: Callable[[Any], Any] = lambda value: value
    heading: str = ""
    control: Slider | Choice | Names | Switch | None = None
    in_opik: bool = False

    def read(self, name: str, value: Any) -> Any:
        """The value of the key `name`.

        Raises:
            VerifyError: It is not one that the key takes.
        """
        value = plain(value)
        try:
            return self.finish(msgspec.convert(self.prepare(value), self.type))
        except msgspec.ValidationError:
            raise wrong(name, value, self.expected, self.example(value)) from None


def key(default: Any, kind: Mapping[str, Any], **declaration: Any) -> Any:
    """A field of a policy, from a kind of value and the rest of its `Key`."""
    return field(default=default, metadata={"key": Key(**{**kind, **declaration})})


def known_keys(values: Mapping[Any, Any], keys: Collection[str]) -> dict[str, Any]:
    """`values` with each key in its own spelling. An unknown or repeated key is an error."""
    found = {}
    for written, value in values.items():
        name = str(written).strip().casefold()
        if name not in keys:
            near = nearest(name, keys) or next((k for k in keys if name and name in k), None)
            step = f"Did you mean `{near}`?" if near else f"Use one of: {', '.join(keys)}."
            raise VerifyError("bad_policy", f"The policy has an unknown key, `{name[:60]}`.", step)
        if name in found:
            raise VerifyError("bad_policy", f"The policy repeats `{name}`.", "Keep one of them.")
        found[name] = value
    return found


def plain(value: Any) -> Any:
    """A value as JSON holds it, whether it came from YAML, NumPy or a policy."""
    if is_dataclass(value) and not isinstance(value, type):
        return {name: plain(part) for name, part in asdict(value).items() if part is not None}
    if isinstance(value, Mapping):
        return {name: plain(part) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return [plain(element) for element in value]
    if isinstance(value, Decimal):
        return float(value) if Decimal(repr(float(value))) == value else str(value)
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, str):
        return str(value).strip()
    if isinstance(value, Real) and not isinstance(value, bool):
        return int(value) if isinstance(value, int) else float(value)
    return value


def wrong(name: str, value: Any, expected: str, example: Any) -> VerifyError:
    shown = "empty" if value is None else repr(value)[:60]
    message = f"The policy's `{name}` is {shown}, but must be {expected}."
    return VerifyError("bad_policy", message, f"Write, for example, `{name}: {example}`.")


def meant(value: Any) -> float | None:
    """The number that a wrong value seems to mean, to suggest and never to use."""
    found = re.fullmatch(r"\s*\+?(\d{1,9}(?:[.,]\d+)?)\s*(%?)\s*", str(value))
    return float(found[1].replace(",", ".")) / (100 if found[2] else 1) if found else None
