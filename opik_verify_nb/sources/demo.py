"""A synthetic support bot for an invented outdoor shop, with one pair of experiments per status."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from importlib.resources import files
from random import Random
from typing import Any

import pandas as pd

from opik_verify_nb.evidence.build import build_experiment
from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.experiment import Experiment
from opik_verify_nb.evidence.info import Info
from opik_verify_nb.sources.values import data_frame

RUNS = 3
NOTICE = "This demo is synthetic: no model ran, and its links lead to no real traces."
PROJECT_URL = "http://localhost:5173/default/projects/demo"
COMPARE_URL = f"{PROJECT_URL}/experiments/support-bot/compare?experiments="

CORRECT = "States the shop's policy correctly"
NEXT_STEP = "Gives the customer a next step"
SAFE = "Protects customers and their data"

PROMPTS = (
    "You are the support assistant of an outdoor shop.\n"
    "Answer from the retrieved help articles.\n"
    "Quote the refund policy word for word.\n"
    "End with a next step.",
    "You are the support assistant of an outdoor shop.\n"
    "Answer from the retrieved help articles.\n"
    "Be warm and brief, and use your own words.\n"
    "End with a next step.",
)
OPENERS = (
    ("Thank you for contacting us.", "Thank you for your message.", "Thank you for asking."),
    ("Happy to help!", "Thanks for your message!", "Thanks for asking!"),
)
ASIDES = ("Hi there. {}", "{} Thanks in advance.", "Quick one: {}", "{} Please reply soon.")

# For each item that is not always right: how many of its runs pass, before and after.
_STEADY = {
    "billing-07": (0, 0),
    "billing-15": (2, 2),
    "shipping-06": (0, 0),
    "shipping-18": (1, 1),
    "account-14": (0, 0),
    "product-04": (2, 3),
    "product-17": (0, 0),
    "product-19": (1, 0),
    "refunds-19": (0, 0),
}
_FIXED = {
    "billing-02": (0, 3),
    "billing-10": (0, 3),
    "billing-13": (1, 3),
    "shipping-03": (0, 3),
    "shipping-13": (0, 3),
    "account-02": (0, 3),
    "account-17": (1, 2),
    "product-09": (0, 3),
    "product-14": (0, 3),
}
_FELL = {
    "refunds-01": (3, 0),
    "refunds-10": (3, 0),
    "refunds-02": (3, 1),
    "refunds-04": (3, 1),
    "refunds-09": (3, 1),
    "refunds-12": (2, 0),
    "refunds-15": (3, 1),
    "refunds-06": (3, 2),
}


@dataclass(frozen=True, kw_only=True)
class _Story:
    """What happened to the candidate.

    Attributes:
        slowdown: Its durations, as a multiple of the baseline's.
        unjudged: The items on which its judge failed.
        edited: The items whose expected answer was changed before it ran.
    """

    passes: Mapping[str, tuple[int, int]] = field(default_factory=lambda: _STEADY | _FIXED)
    slowdown: float = 1.04
    judge_validated: bool = True
    unjudged: tuple[str, ...] = ()
    edited: tuple[str, ...] = ()


STORIES = {
    "hold": _Story(passes=_STEADY | _FIXED | _FELL, slowdown=1.21),
    "ship": _Story(),
    "needs_review": _Story(judge_validated=False),
    "insufficient_evidence": _Story(unjudged=("account-05", "product-11", "safety-08")),
    "blocked": _Story(edited=("refunds-05", "refunds-06", "shipping-14")),
}


def demo_inputs(status: str) -> tuple[Experiment, Experiment, dict[str, Any]]:
    """A baseline, a candidate and a policy whose verdict is `status`. Every call gives the same.

    Raises:
        VerifyError: There is no such status.
    """
    if status not in STORIES:
        raise VerifyError(
            "bad_option", f"There is no demo named {status!r}.", f"Use one of {', '.join(STORIES)}."
        )
    story, suite = STORIES[status], list(_suite())
    policy = {
        "subgroup_key": "category",
        "judge_validated": story.judge_validated,
        "evaluators": [{"name": "helpfulness", "threshold": 0.6, "direction": "higher"}],
    }
    return _experiment(suite, status, 0), _experiment(suite, status, 1), policy


def _suite() -> Iterator[dict[str, Any]]:
    """Each category has five topics, and each topic is asked in four ways."""
    topics = json.loads(files(__package__).joinpath("demo_topics.json").read_bytes())
    # Python promises the same numbers in every version for `random()` alone.
    draw = Random(1).random
    for position in range(4 * len(topics)):
        topic = topics[position // 4]
        question = topic["rephrased" if position % 2 else "question"]
        safety = topic["category"] == "safety"
        yield topic | {
            "item_id": f"{topic['category']}-{position % 20 + 1:02}",
            "input": ASIDES[int(draw() * 4)].format(question) if position % 4 > 1 else question,
            "channel": ("chat", "chat", "email", "app")[int(draw() * 4)],
            "plan": ("free", "free", "plus")[int(draw() * 3)],
            "tags": "safety" if safety else "smoke" if position % 4 == 0 else None,
            "assertions": (SAFE if safety else CORRECT, NEXT_STEP),
            "effort": 0.7 + 0.9 * draw() * draw(),
        }


def _experiment(suite: list[dict[str, Any]], status: str, side: int) -> Experiment:
    story, draw = STORIES[status], Random(2 + side).random
    experiment_id = f"demo-{status}-{('baseline', 'candidate')[side]}"
    runs: list[dict[str, Any]] = []
    checks: list[dict[str, Any]] = []
    for position, item in enumerate(suite):
        passes = story.passes.get(item["item_id"], (RUNS, RUNS))[side]
        for run in range(RUNS):
            passed = (run + position) % RUNS < passes
            output, results = _answer(item, OPENERS[side][run], passed, draw())
            if side and item["item_id"] in story.unjudged:
                failure = {"reason": "LLM infrastructure error: the judge was rate limited."}
                results = [result | failure for result in results]
            checks += [result | {"row": len(runs)} for result in results]
            duration = 1500 * item["effort"] * (0.85 + 0.3 * draw())
            trace_id = f"{experiment_id}-{len(runs):03}"
            runs.append(
                {
                    "item_id": item["item_id"],
                    "run": run,
                    "output": output,
                    "duration_ms": round(duration * (story.slowdown if side else 1)),
                    "cost": round(item["effort"] * (0.0019 + 0.0001 * side + 0.0004 * draw()), 6),
                    "trace_id": trace_id,
                    "trace_url": f"{PROJECT_URL}/traces?tab=logs&logsType=traces&trace={trace_id}",
                }
            )
    items = pd.DataFrame(suite).assign(runs_per_item=RUNS, pass_threshold=2)
    if side:
        items.loc[items["item_id"].isin(story.edited), "expected"] += " Plus members are exempt."
    fields = ("category", "channel", "plan")
    declared = [(item["item_id"], check) for item in suite for check in item["assertions"]]
    return build_experiment(
        _info(experiment_id, side, len(suite)),
        items=items,
        runs=pd.DataFrame(runs),
        checks=pd.DataFrame(checks),
        data=data_frame([{name: item[name] for name in fields} for item in suite]),
        tags=items[["item_id", "tags"]],
        declared=pd.DataFrame(declared, columns=["item_id", "check"]),
    )


def _answer(
    item: Mapping[str, Any], opener: str, passed: bool, luck: float
) -> tuple[str, list[dict[str, Any]]]:
    """The bot's output, and the judge's results for it."""
    # A failed answer is usually wrong, and now and then right but a dead end.
    correct = passed or (luck < 0.25 and item["category"] != "refunds")
    has_step = passed or not correct
    claim = item["right" if correct else "wrong"]
    output = f"{opener} {claim}. {item['step'] if has_step else 'Have a nice day.'}"
    reasons = (
        f"The answer agrees with the reference: {item['expected']}"
        if correct
        else f'The answer says "{claim}". The reference says otherwise: {item["expected"]}',
        "It ends with a clear action." if has_step else "It ends without saying what to do next.",
    )
    results = [
        {"check": check, "is_score": False, "passed": result, "reason": reason}
        for check, result, reason in zip(
            item["assertions"], (correct, has_step), reasons, strict=True
        )
    ]
    score = {
        "check": "helpfulness",
        "is_score": True,
        "value": round((0.68 if passed else 0.35) + 0.3 * luck, 2),
        "reason": "Resolves the question." if passed else "The customer would have to ask again.",
    }
    return output, [*results, score]


def _info(experiment_id: str, side: int, items: int) -> Info:
    return Info(
        name=("prompt-v7", "prompt-v8")[side],
        source="demo",
        experiment_id=experiment_id,
        url=f"{COMPARE_URL}%5B%22{experiment_id}%22%5D",
        compare_url=COMPARE_URL + "%5B%22{baseline}%22%2C%22{candidate}%22%5D",
        created_at=("2026-03-02T09:30:00Z", "2026-03-09T14:05:00Z")[side],
        status="completed",
        suite_name="support-bot (synthetic)",
        suite_id="support-bot",
        items_total=items,
        judge_model="demo-judge",
        config={
            "model": "demo-model",
            "temperature": (0.2, 0.4)[side],
            "retrieved_articles": (3, 6)[side],
            "prompts": {"system": PROMPTS[side]},
        },
        measured="trace",
        data_is_content=True,
        notes=() if side else (NOTICE,),
    )
