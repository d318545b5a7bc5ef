"""The command `opik-verify calibrate`."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from opik_verify_nb import VerifyError, calibrate
from opik_verify_nb.evidence.files import user_path, write_whole
from opik_verify_nb.views.plain import visible

# The options of `opik-verify` that mean the same here.
_SHARED = {"policy", "project", "pass_threshold", "columns", "data", "task_only"}


def command(verify: click.Command) -> click.Command:
    """The command, with the options that it shares with `verify`."""
    own = [
        click.Argument(["sources"], nargs=-1, required=True, metavar="RUNS..."),
        click.Option(
            ["--false-hold"],
            type=float,
            default=0.05,
            show_default=True,
            metavar="SHARE",
            help="How often unchanged code may be held.",
        ),
        click.Option(
            ["--last"],
            type=click.IntRange(min=1),
            metavar="N",
            help="Only the newest N; of a suite, by default 100.",
        ),
        click.Option(
            ["--plot"],
            type=click.Path(dir_okay=False, writable=True, path_type=Path),
            help="Also write the plot, as a PNG.",
        ),
        click.Option(["--save"], is_flag=True, help="Write the proposal to the policy file."),
        click.Option(["--json", "as_json"], is_flag=True, help="Print JSON, and nothing else."),
    ]
    return click.Command(
        "calibrate",
        context_settings=verify.context_settings,
        callback=_calibrate,
        params=[*own, *(option for option in verify.params if option.name in _SHARED)],
        help=_calibrate.__doc__,
    )


def _calibrate(sources: Sequence[str], plot: Any, save: bool, as_json: bool, **given: Any) -> None:
    """Propose a policy that fits a suite's noise, and say what it would miss.

    RUNS are files, folders, experiment ids or URLs, or one suite's name: two or more runs of the
    same code, or one that repeats its items.

    Exits with 0 if the proposal fits, 1 if no limits do or the runs differ by more than chance, and
    2 for a fault. Only a proposal that fits is saved.
    """
    try:
        found = calibrate(list(sources) if sources[1:] else sources[0], **given)
        click.echo(json.dumps(found.to_dict(), indent=2, allow_nan=False) if as_json else found)
        if plot:
            write_whole(user_path(plot), found.picture())
        if save and not found.fits:
            click.echo("Nothing was saved, since the proposal does not fit.", err=True)
        elif save:
            click.echo(f"Wrote {visible(str(found.policy.save(overwrite=True)))}.", err=True)
    except VerifyError as error:
        click.echo(f"Error: {visible(str(error))}", err=True)
        sys.exit(2)
    sys.exit(0 if found.fits else 1)
