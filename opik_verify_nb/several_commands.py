"""The commands `opik-verify compare` and `opik-verify history`."""

import json
import sys
from collections.abc import Callable, Sequence
from typing import Any

import click

from opik_verify_nb import VerifyError, compare, history
from opik_verify_nb.several import Several
from opik_verify_nb.views.plain import visible

# The options of `opik-verify` that mean the same here.
_SHARED = {
    "policy",
    "review",
    "project",
    "pass_threshold",
    "columns",
    "data",
    "task_only",
    "redact",
}
_OUTPUTS = {"as_json", "html", "markdown"}
_LAST = click.Option(
    ["--last"],
    type=click.IntRange(min=1),
    metavar="N",
    help="Only a suite's newest N; default 100.",
)


def commands(verify: click.Command) -> list[click.Command]:
    """Both commands, with the options that they share with `verify`."""
    shared = [option for option in verify.params if option.name in _SHARED | _OUTPUTS]
    own: dict[Callable[..., None], list[click.Parameter]] = {
        _compare: [
            click.Argument(
                ["sources"], nargs=-1, required=True, metavar="[BASELINE] CANDIDATES..."
            ),
            click.Option(
                ["--candidate", "named"],
                nargs=2,
                multiple=True,
                metavar="NAME SOURCE",
                help="A run of the candidate NAME; may be repeated.",
            ),
            click.Option(
                ["--numbered-runs"],
                is_flag=True,
                help="Count names that differ only in a final number as one candidate.",
            ),
        ],
        _history: [click.Argument(["sources"], nargs=-1, required=True, metavar="RUNS...")],
    }
    return [
        click.Command(
            run.__name__.removeprefix("_"),
            context_settings=verify.context_settings,
            callback=run,
            params=[*params, _LAST, *shared],
            help=run.__doc__,
        )
        for run, params in own.items()
    ]


def _compare(sources: Sequence[str], named: Sequence[tuple[str, str]], **given: Any) -> None:
    """Say which of several candidates may ship, and which is best.

    CANDIDATES are files or ids, or one folder, compare URL or suite. Alone, that one holds the
    baseline too.

    Exits with 0 if some candidate may ship, 2 if all are blocked, else 1.
    """
    baseline, *rest = sources
    candidates: Any = rest if rest[1:] else next(iter(rest), None)
    if named:
        candidates = [*rest, *({name: source} for name, source in named)]
    outputs = {name: given.pop(name) for name in _OUTPUTS}
    result = compare(baseline, candidates, **given)
    _finish(result, result.exit_code, **outputs)


def _history(sources: Sequence[str], **given: Any) -> None:
    """Follow a suite over its runs.

    RUNS are files or ids, oldest first, or one folder, compare URL or suite.

    Exits with 1 for a decline, broken items or a newest run that is held or in question, with 2 if
    the newest run is blocked, else with 0. It is no release gate.
    """
    outputs = {name: given.pop(name) for name in _OUTPUTS}
    result = history(list(sources) if sources[1:] else sources[0], **given)
    _finish(result, result.exit_code, **outputs)


def _finish(result: Several, code: int, as_json: bool, html: Any, markdown: Any) -> None:
    if as_json:
        click.echo(json.dumps(result.to_dict(), indent=2, allow_nan=False))
    else:
        click.echo(result.to_text(sys.stdout.encoding))
    for path, write in ((html, result.to_html), (markdown, result.to_markdown)):
        try:
            if path:
                write(path)
        except VerifyError as error:
            click.echo(f"Error: {visible(str(error))}", err=True)
            code = 2
    sys.exit(code)
