"""The rules for a receipt's runs and scores as plain loops, for a receipt whose policy is valid."""

from decimal import Decimal, InvalidOperation


class Held(Exception):
    pass


def outcome(receipt):
    """The held code, or the decision with each finding as (code, side, case, evaluator)."""
    policy = receipt["policy"]
    findings, scores = [], {}
    try:
        for side in ("baseline", "candidate"):
            _read_rows(policy, side, receipt[side]["cases"], findings, scores)
    except Held as held:
        return str(held)
    if findings:
        return "inconclusive", findings
    preserving = policy["mode"] != "all-required"
    accepted = {(x["case_id"], x["evaluator"]) for x in policy["accepted_baseline_failures"]}
    for evaluator in policy["evaluators"]:
        name, limit = evaluator["name"], _number(evaluator["threshold"])
        for case in policy["expected_cases"]:
            key = case["case_id"], name
            before, after = (
                score >= limit if evaluator["direction"] == "higher" else score <= limit
                for score in (scores["baseline", *key], scores["candidate", *key])
            )
            if preserving and not before and key not in accepted:
                findings.append(("baseline-failure-has-no-reviewed-exception", "baseline", *key))
            if not after and (not preserving or before or case["critical"]):
                findings.append(("candidate-required-case-failed", "candidate", *key))
    sides = {finding[1] for finding in findings}
    return "inconclusive" if "baseline" in sides else "fail" if sides else "pass", findings


def _read_rows(policy, side, rows, findings, scores):
    hashes = {case["case_id"]: case["content_sha256"] for case in policy["expected_cases"]}
    seen = set()
    for row in rows:
        _need(isinstance(row, dict), "invalid-case-result")
        case = _id(row.get("case_id"))
        _need(case not in seen, "duplicate-result-case")
        seen.add(case)
        if case not in hashes:
            findings.append(("unexpected-case", side, case, None))
            continue
        if row.get("content_sha256") != hashes[case]:
            findings.append(("case-content-not-comparable", side, case, None))
        _need(row.get("task_state") in ["ok", "error", "unknown"], "invalid-task-state")
        if row["task_state"] != "ok":
            findings.append(("task-execution-not-successful", side, case, None))
        values = _values(row.get("evaluations"), [e["name"] for e in policy["evaluators"]])
        for evaluator in policy["evaluators"]:
            name = evaluator["name"]
            if values.get(name) is None:
                findings.append(("required-evaluation-missing", side, case, name))
                continue
            score = scores[side, case, name] = _number(values[name])
            inside = evaluator["minimum"] <= score <= evaluator["maximum"]
            _need(inside, "score-outside-declared-range")
    findings += [("required-case-missing", side, case, None) for case in hashes if case not in seen]


def _values(entries, names):
    _need(isinstance(entries, list) and len(entries) <= 128, "invalid-evaluations")
    values = {}
    for entry in entries:
        _need(isinstance(entry, dict), "invalid-evaluation")
        if (name := _id(entry.get("name"))) in names:
            _need(name not in values, "duplicate-selected-evaluation")
            values[name] = entry.get("value")
    return values


def _need(condition, code):
    if not condition:
        raise Held(code)


def _id(value):
    _need(isinstance(value, str) and value.strip() and len(value) <= 256, "invalid-identity")
    return value


def _number(value):
    _need(type(value) in (str, int, float), "invalid-score-type")
    _need(len(str(value)) <= 128, "score-too-large")
    try:
        number = Decimal(str(value))
    except InvalidOperation:
        raise Held("invalid-score") from None
    _need(number.is_finite() and -100 <= number.adjusted() <= 100, "nonfinite-or-unbounded-score")
    return number
