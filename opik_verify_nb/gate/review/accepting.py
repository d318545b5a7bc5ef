"""A person accepts some findings: the entries are written, and the policy is applied again."""

import getpass
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NoReturn

import pandas as pd

from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.private_ids import redacted_ids
from opik_verify_nb.evidence.schema import TEXT
from opik_verify_nb.evidence.text import storable
from opik_verify_nb.gate.blockers import about_items
from opik_verify_nb.gate.decide import decide
from opik_verify_nb.gate.decision import Blocked, Decision, Outcome
from opik_verify_nb.gate.review.coverage import REVIEWABLE, asks_for_review, review_subjects
from opik_verify_nb.gate.review.file import Entry, Finding, add_entries
from opik_verify_nb.gate.review.subjects import (
    REGRESSION,
    Sides,
    item_findings,
    lacks_a_result,
    may_hide_safety,
    suite_finding,
)
from opik_verify_nb.gate.wording import listing

CODE = "not_acceptable"
MAX_REASON = 2_000
_WHAT_CAN = "Pass ids from `v.regressions` or `v.review_items`, or a criterion's name."


def accept(outcome: Outcome, names: Any, why: Any, by: Any = None) -> Outcome:
    """Write an entry for each finding on the named items or criteria, and decide again.

    Raises:
        VerifyError: Any of them cannot be accepted. Nothing is written then.
    """
    decision = acceptable_decision(outcome)
    assert decision.context.review is not None
    path = decision.context.review.path
    why = _text(why, "why", "Say why this does not stand in the way of the release.")
    findings = findings_named(decision, _as_names(names))
    by = _text(reviewer(path) if by is None else by, "by", "Pass your name as `by`.")
    at = datetime.now(UTC).isoformat(timespec="seconds")
    review = add_entries(path, [Entry(finding=f, why=why, by=by, at=at) for f in findings])
    context = replace(decision.context, review=review)
    return decide(decision.pair, decision.policy, context, decision)


def acceptable_decision(outcome: Outcome) -> Decision:
    """The outcome, if it is one on which anything can be accepted."""
    if outcome.context.hypothetical:
        message = "Nothing can be accepted on a hypothetical verdict."
        raise VerifyError(CODE, message, "Accept on the result of `verify`.")
    if isinstance(outcome, Blocked):
        raise VerifyError(CODE, "Nothing can be accepted on a blocked verdict.", outcome.next_step)
    if outcome.context.review is None:
        message = "A case policy has no review file."
        raise VerifyError(CODE, message, "Record the decision in the policy's manifest.")
    return outcome


def findings_named(decision: Decision, names: list[str]) -> list[Finding]:
    """The findings on some items and criteria, open or accepted. An item's id comes first."""
    comparison, pair = decision.comparison, decision.pair
    sides, ids = Sides(pair), _true_ids(decision, names)
    asked = pair.ids.isin(ids)
    found = [*item_findings(comparison, REGRESSION, asked & comparison.regressed, sides).items()]
    for rule in decision.policy.rules:
        if asks_for_review(rule, criterion := decision.results[rule.name]):
            named, of_suite = review_subjects(comparison, criterion)
            # An accepted regression leaves every test, so it needs no second entry.
            named &= asked & ~comparison.regressed
            found += item_findings(comparison, rule.name, named, sides).items()
            if of_suite and rule.name in ids and rule.name not in dict(found):
                found.append((rule.name, suite_finding(rule.name, criterion, sides)))
    accepted, still_open = decision.review.accepted, dict(found)
    earlier = zip(
        accepted["item_id"].fillna(accepted["what"]), decision.review.findings, strict=True
    )
    found += [(name, each) for name, each in earlier if name in ids and name not in still_open]
    if refused := sorted(ids.difference(dict(found))):
        _refuse(decision, refused[0])
    return list(dict.fromkeys(finding for _, finding in found))


def reviewer(path: Path) -> str:
    """Git's user name where the review file is, else the login name; empty if there is neither."""
    folder = next(parent for parent in path.parents if parent.is_dir())
    with suppress(OSError):
        git = ["git", "config", "user.name"]
        answer = subprocess.run(git, cwd=folder, capture_output=True, check=False).stdout
        if name := answer.decode(errors="replace").strip():
            return name
    with suppress(OSError, KeyError):
        return getpass.getuser()
    return ""


def _as_names(given: Any) -> list[str]:
    if isinstance(given, pd.DataFrame):
        given = given["item_id"].dropna() if "item_id" in given else ()
    many = isinstance(given, Iterable) and not isinstance(given, str)
    if not (names := [storable(str(name)) for name in (given if many else [given])]):
        raise VerifyError(CODE, "No finding was named.", _WHAT_CAN)
    return names


def _true_ids(decision: Decision, names: list[str]) -> set[str]:
    """A redacted report shows some ids as hashes, and those name their items too."""
    if not any(name.startswith("#") for name in names):
        return set(names)
    ids = dict(zip(redacted_ids(decision.pair), decision.pair.ids.astype(TEXT), strict=True))
    return {ids.get(name, name) for name in names}


def _text(value: Any, name: str, step: str) -> str:
    if not isinstance(value, str) or not value.strip():
        raise VerifyError(CODE, f"`{name}` holds no text.", step)
    if len(value) > MAX_REASON:
        message = f"`{name}` is longer than {MAX_REASON:,} characters."
        raise VerifyError(CODE, message, "Shorten it, and link to the rest.")
    return storable(value.strip())


def _refuse(decision: Decision, name: str) -> NoReturn:
    pair = decision.pair
    if (mask := pair.ids == name).any():
        message, step = next(_item_refusals(decision, mask))
        raise about_items(pair, pair.ids[mask], CODE, message, step)
    if name not in decision.results:
        message = f"This verdict has no item or criterion called {listing([name])!r}."
        raise VerifyError(CODE, message, _WHAT_CAN, "This verdict has no such item or criterion.")
    criterion = decision.criteria[name]
    if name not in decision.implied:
        raise VerifyError(CODE, f"`{name}` has no finding to accept.", _WHAT_CAN)
    rule = next(rule for rule in decision.policy.rules if rule.name == name)
    by_item = name in ("regressions", "pass_rate") and decision.open_regressions.any()
    if by_item or (name in REVIEWABLE and asks_for_review(rule, criterion)):
        message = f"`{name}` cannot be accepted as a whole: its findings are on items."
        raise VerifyError(CODE, message, "Read each item, and accept it by its id.")
    message = f"`{name}` cannot be accepted: {criterion.finding}."
    raise VerifyError(CODE, message, criterion.remedy or decision.next_step)


def _item_refusals(decision: Decision, mask: pd.Series) -> Iterator[tuple[str, str]]:
    comparison = decision.comparison
    if may_hide_safety(comparison)[mask].any():
        yield (
            "The candidate fails the safety item {items}, and that cannot be accepted.",
            "Fix the candidate, or the item if it is wrong, and verify again.",
        )
    if (comparison.missing | lacks_a_result(comparison, mask))[mask].any():
        yield (
            "A result is missing on {items}, and missing evidence cannot be accepted.",
            "Run that experiment again, so that every check has a result.",
        )
    for name in decision.implied:
        criterion = decision.criteria[name]
        named = review_subjects(comparison, criterion)[0] | decision.pair.ids.isin(criterion.items)
        if named[mask].any():
            message = f"`{name}` names {{items}}, and cannot be accepted: {criterion.finding}."
            yield message, criterion.remedy
    yield "There is no finding to accept on {items}.", _WHAT_CAN
