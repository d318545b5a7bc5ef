"""The `opik-verify` command."""

import json
import sys
from pathlib import Path
from typing import Any

import click

from opik_verify_nb import (
    Verdict,
    VerifyError,
    __version__,
    api,
    calibrate_command,
    several_commands,
    verify_receipt,
)
from opik_verify_nb.views.plain import visible

DEMOS = ("hold", "ship", "needs_review", "insufficient_evidence", "blocked")
_OUTPUT = click.Path(dir_okay=False, writable=True, path_type=Path)
# What says where the experiments come from, which --demo and --receipt say themselves.
_READING = (
    "project",
    "baseline_reruns",
    "candidate_reruns",
    "columns",
    "pass_threshold",
    "task_only",
    "data",
)


def _columns(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    if any("=" not in pair for pair in pairs):
        raise click.BadParameter("write it as NAME=THEIRS, such as item_id=question.")
    return {ours: theirs for ours, _, theirs in (pair.partition("=") for pair in pairs)}


class _Verify(click.Command):
    """Verifies, unless the first argument names another command."""

    def main(self, args: Any = None, prog_name: str | None = None, *rest: Any, **extra: Any) -> Any:
        first, *others = (sys.argv[1:] if args is None else args) or [None]
        for command in (*several_commands.commands(self), calibrate_command.command(self)):
            if command.name == first and _has_sources(command, others):
                return command.main(others, f"{prog_name or 'opik-verify'} {first}", *rest, **extra)
        return super().main(args, prog_name, *rest, **extra)


def _has_sources(command: click.Command, args: list[str]) -> bool:
    """If not, its name is that of a suite, as in `opik-verify history`."""
    parsed = command.make_context(command.name, list(args), resilient_parsing=True).params
    if parsed.get("sources") or {"-h", "--help"} & {*args}:
        return True
    click.echo(f"Taking {command.name!r} as a suite. For the command, add --help.", err=True)
    return False


@click.command(
    cls=_Verify, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.argument("sources", nargs=-1, metavar="[SUITE | URL | BASELINE CANDIDATE]")
@click.option("--policy", metavar="FILE", help="The policy; by default the repository's.")
@click.option("--review", metavar="FILE", help="Accepted findings; by default beside the policy.")
@click.option(
    "--accept",
    multiple=True,
    metavar="ID",
    help="Accept the findings on an item, or a criterion's on the whole suite; may be repeated.",
)
@click.option("--why", metavar="TEXT", help="The reason for --accept.")
@click.option("--by", metavar="NAME", help="Who accepts; by default git's user name.")
@click.option(
    "--check-judge",
    metavar="LABELS",
    help="Also compare the judge with people's labels: a file, a field or a score.",
)
@click.option("--project", metavar="NAME", help="The Opik project that holds SUITE.")
@click.option(
    "--baseline-rerun",
    "baseline_reruns",
    multiple=True,
    metavar="SOURCE",
    help="Another run of the baseline's code, of all items or some; may be repeated.",
)
@click.option(
    "--candidate-rerun",
    "candidate_reruns",
    multiple=True,
    metavar="SOURCE",
    help="The same for the candidate; may be repeated.",
)
@click.option(
    "--pass-threshold", type=click.IntRange(min=1), metavar="N", help="Runs that an item must pass."
)
@click.option(
    "--column",
    "columns",
    multiple=True,
    callback=_columns,
    metavar="NAME=THEIRS",
    help="A table's own name for a column; may be repeated.",
)
@click.option("--data", metavar="SOURCE", help="A table or experiment with what the sources lack.")
@click.option(
    "--task-only/--whole-traces",
    default=None,
    help="Opik's latency and cost without the judge, as by default, or with it.",
)
@click.option(
    "--json", "as_json", is_flag=True, help="Print the verdict as JSON, and nothing else."
)
@click.option("--html", type=_OUTPUT, help="Also write an offline page.")
@click.option("--markdown", type=_OUTPUT, help="Also write a pull-request comment.")
@click.option("--junit", type=_OUTPUT, help="Also write JUnit XML.")
@click.option("--redact/--no-redact", default=None, help="Keep prompts, outputs and reasons out.")
@click.option("--record", is_flag=True, help="Add the verdict to the candidate's config in Opik.")
@click.option(
    "--demo",
    type=click.Choice(DEMOS),
    is_flag=False,
    flag_value="hold",
    help="Use a built-in synthetic suite.",
)
@click.option(
    "--receipt",
    is_flag=False,
    flag_value="-",
    metavar="[FILE]",
    help="Decide a Guardian receipt, by default from standard input, and print Guardian's JSON.",
)
@click.version_option(__version__)
def main(**given: Any) -> None:
    """Say whether a candidate experiment may be released.

    BASELINE and CANDIDATE are files, experiment ids or URLs. SUITE names an Opik suite, whose two
    newest usable experiments are compared. URL is pasted from the compare view.

    For more than two experiments, see `opik-verify compare -h` and `opik-verify history -h`.

    `opik-verify calibrate RUNS...` proposes a policy that fits a suite's noise.

    Exits with 0 for ship or pass, 2 for blocked or a wrong call, else 1.
    """
    if bool(given["accept"]) != (given["why"] is not None) or (given["by"] and not given["accept"]):
        raise click.UsageError("--accept needs --why, and --why and --by need --accept.")
    verdict, faults = _verdict(given), []
    if given["accept"]:
        try:
            verdict = verdict.accept(given["accept"], why=given["why"], by=given["by"])
        except VerifyError as error:
            faults.append(error.redacted + f" {error.next_step}" if given["redact"] else str(error))
    faults += map(str, _export(verdict, given))
    if given["check_judge"]:
        # Standard output stays pure JSON where that was asked for.
        apart = given["as_json"] or given["receipt"] is not None
        try:
            found = verdict.check_judge(given["check_judge"])
            click.echo(found.to_text(sys.stdout.encoding) + "\n", err=apart)
        except VerifyError as error:
            faults.append(str(error))
    if given["as_json"]:
        click.echo(json.dumps(verdict.to_dict(), indent=2, allow_nan=False))
    elif given["receipt"] is None:
        click.echo(verdict.to_text(sys.stdout.encoding))
    else:
        _print_as_guardian(verdict)
    for fault in faults:
        click.echo(f"Error: {visible(fault)}", err=True)
    sys.exit(2 if faults else verdict.exit_code)


def _print_as_guardian(verdict: Verdict) -> None:
    try:
        click.echo(json.dumps(verdict.to_guardian(), indent=2))
    except VerifyError as error:
        click.echo(json.dumps({"status": "held", "code": error.code}), err=True)
        sys.exit(2)


def _verdict(given: dict[str, Any]) -> Verdict:
    if (receipt := given["receipt"]) is not None:
        others = ("sources", "policy", "record", "demo", "review", "accept", *_READING)
        if any(given[name] for name in others):
            raise click.UsageError("--receipt holds its own policy and runs, and records nothing.")
        return verify_receipt(sys.stdin if receipt == "-" else receipt, given["redact"])
    if given["demo"]:
        if any(given[name] for name in ("sources", "record", *_READING)):
            raise click.UsageError("--demo reads its own experiments, and records nothing.")
        options = {name: given[name] for name in ("policy", "review")}
        return api.demo(given["demo"], redact=bool(given["redact"]), **options)
    if len(given["sources"]) not in (1, 2):
        raise click.UsageError(
            "Give a suite, a compare URL, or a baseline and a candidate. Try --demo."
        )
    options = {name: given[name] for name in (*_READING, "policy", "redact", "review")}
    return api.verify(*given["sources"], **options)


def _export(verdict: Verdict, given: dict[str, Any]) -> list[VerifyError]:
    """Do all that was asked for, so that one fault loses neither the report nor the rest."""
    writers = {"html": verdict.to_html, "markdown": verdict.to_markdown, "junit": verdict.to_junit}
    faults = []
    for name in ("record", *writers):
        try:
            if given[name]:
                verdict.record() if name == "record" else writers[name](given[name])
        except VerifyError as error:
            faults.append(error)
    return faults
