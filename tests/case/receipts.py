"""Tiny synthetic receipts."""

import hashlib
import json

from click.testing import CliRunner

import opik_verify_nb as ov
from opik_verify_nb.cli import main

PRESERVE = "preserve-baseline-passes"
IDENTITY = {"project_id": "shop", "dataset_id": "faq", "dataset_version": "v3"}


def sha(text):
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()


def evaluator(name="right", threshold=0.8, direction="higher"):
    return {
        "name": name,
        "version": "1",
        "minimum": 0,
        "maximum": 1,
        "threshold": threshold,
        "direction": direction,
    }


def receipt(before, after, *, mode="all-required", critical=(), excepted=(), evaluators=None):
    """`before` and `after` map each case id to its score, or to a list with one per evaluator."""
    evaluators = evaluators or [evaluator()]

    def run(run_id, scores):
        return {
            "run_id": run_id,
            **IDENTITY,
            "application_ref": f"commit-{run_id}",
            "export_complete": True,
            "evaluator_versions": {e["name"]: "1" for e in evaluators},
            "cases": [
                {
                    "case_id": case,
                    "content_sha256": sha(case),
                    "task_state": "ok",
                    "evaluations": [
                        {"name": e["name"], "value": value}
                        for e, value in zip(
                            evaluators, score if isinstance(score, list) else [score], strict=True
                        )
                    ],
                }
                for case, score in scores.items()
            ],
        }

    policy = {
        **IDENTITY,
        "baseline_run_id": "old",
        "baseline_review_ref": "review-1",
        "mode": mode,
        "expected_cases": [
            {"case_id": case, "content_sha256": sha(case), "critical": case in critical}
            for case in before
        ],
        "evaluators": evaluators,
        "accepted_baseline_failures": [
            {"case_id": case, "evaluator": evaluators[0]["name"], "review_ref": "ticket-7"}
            for case in excepted
        ],
    }
    return {
        "schema_version": 1,
        "policy": policy,
        "baseline": run("old", before),
        "candidate": run("new", after),
    }


def encoded(document):
    return document if isinstance(document, bytes) else json.dumps(document).encode()


def verdict(document, **options):
    return ov.verify_receipt(encoded(document), **options)


def command(document, *arguments):
    return CliRunner().invoke(
        main, ["--receipt", *arguments], input=encoded(document), catch_exceptions=False
    )
