"""The judges that a Langfuse server runs by itself, some time after an item has ended."""

from collections import defaultdict
from collections.abc import Sequence

from opik_verify_nb.sources.langfuse.routes import Condition, Rule, Score, Summary, Task


def covers(rule: Rule, summary: Summary) -> bool | None:
    """Whether a rule scores every run of an experiment, or none. None where it may score some."""
    met = [_meets(condition, summary) for condition in rule.filter]
    if not rule.enabled or False in met:
        return False
    on_tasks = any(condition.column == "isExperimentItemRootSpan" for condition in rule.filter)
    # A rule that was edited since may not have been this rule when the run began.
    if on_tasks and all(met) and rule.sampling == 1 and rule.updated_at <= summary.start_time:
        return True
    return None


def unscored(
    rules: Sequence[Rule], summary: Summary, tasks: Sequence[Task], scores: Sequence[Score]
) -> dict[str, set[str]]:
    """By task id, the names of the scores that a rule should have given it and has not."""
    names, scored = {}, set()
    for score in scores:
        if evaluator := _origin(score, "evaluator_id"):
            names[evaluator] = score.name
            scored.add((score.subject.id, evaluator))
    due = [
        (each.evaluator_id, names.get(each.evaluator_id, rule.name))
        for rule in rules
        if covers(rule, summary)
        for each in rule.evaluator_assignments
    ]
    absent = defaultdict(set)
    for task in tasks:
        for evaluator, name in due:
            if task.level != "ERROR" and (task.id, evaluator) not in scored:
                absent[task.id].add(name)
    return dict(absent)


def versions(scores: Sequence[Score]) -> str | None:
    """Which versions of the server's judges gave these scores. An edit makes a new version."""
    found = {(s.name, version) for s in scores if (version := _origin(s, "evaluator_version_id"))}
    return ", ".join(f"{name} (version {version})" for name, version in sorted(found)) or None


def _origin(score: Score, key: str) -> str | None:
    if score.source == "EVAL" and isinstance(score.metadata, dict) and score.metadata.get(key):
        return str(score.metadata[key])
    return None


def _meets(condition: Condition, summary: Summary) -> bool | None:
    """None for a condition that the experiment alone does not decide."""
    ids = {
        "datasetId": summary.dataset_id,
        "experimentDatasetId": summary.dataset_id,
        "experimentId": summary.id,
    }
    match condition.column, condition.operator, condition.value:
        case "isExperimentItemRootSpan", "=", True:
            return True
        case column, "any of" | "none of" as operator, list(values) if column in ids:
            return (ids[column] in values) == (operator == "any of")
    return None
