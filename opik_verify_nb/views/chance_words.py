"""A policy's chances in words, for the explanation, a calibration and the Policy tab alike."""

from collections.abc import Iterator

import pandas as pd

from opik_verify_nb.analysis.chances import ANY, Chances, usual_drop
from opik_verify_nb.analysis.simulation import Suite
from opik_verify_nb.gate.rule import HOLD, SHIP
from opik_verify_nb.gate.wording import count, listing, number, percent


def share(rate: float) -> str:
    """As many digits as a simulation has."""
    return "under 1%" if rate < 0.01 else "over 99%" if rate > 0.99 else f"{rate:.0%}"


def drop_words(suite: Suite, drop: float) -> str:
    """`a 10-point drop`, `a drop of 0.4 in similarity`."""
    if suite.measure:
        return f"a drop of {number(drop)} in {listing([suite.measure.name])}"
    size = percent(drop).removesuffix("%")
    return f"a{'n' * (size[0] == '8' or size.partition('.')[0] in ('11', '18'))} {size}-point drop"


def stop_rate(found: Chances) -> float:
    """How often the usual drop does not ship."""
    return 1 - found.rates[SHIP][usual_drop(found.suite)]


def promise(found: Chances) -> str:
    """What a policy does, without its subject. The price always stands beside the comfort."""
    same, drop = found.rates.loc[0], usual_drop(found.suite)
    text = f"holds unchanged code {share(same[HOLD])} of the time and ships it {share(same[SHIP])}"
    if not drop:
        return f"{text}."
    return (
        f"{text}; it stops {drop_words(found.suite, drop)} {share(stop_rate(found))} of the time."
    )


def side_by_side(found: Chances | None) -> list[tuple[str, str]]:
    """The same chances as labelled figures."""
    known = found is not None and bool(found.suite.same.pairs)
    figures = [("Holds unchanged code", "unknown without repeats or a rerun")]
    if found and known:
        held, ships = (share(found.rates[status][0]) for status in (HOLD, SHIP))
        figures = [("Holds unchanged code", held), ("Ships it", ships)]
    if found:
        for drop, ships in found.rates[SHIP].iloc[1:].items():
            stops = share(1 - ships) + " if there is no noise" * (not known)
            figures.append((f"Stops {drop_words(found.suite, drop)}", stops))
    return figures


def causes(found: Chances) -> Iterator[str]:
    """The rules that noise trips, the most frequent first."""
    rules = found.unchanged[found.unchanged["name"] != ANY].set_index("name")
    held, other = rules["hold_rate"], rules["stop_rate"] - rules["hold_rate"]
    if (held >= 0.01).any():
        yield f"Held by {_ranked(held)}."
    if (other >= 0.01).any():
        yield f"Sent for review or more evidence by {_ranked(other)}."


def _ranked(rates: pd.Series) -> str:
    often = rates[rates >= 0.01].sort_values(ascending=False, kind="stable")
    return ", ".join(f"`{name}` {share(rate)}" for name, rate in often.items())


def basis(found: Chances) -> str:
    """Where the chances come from, and what they leave out."""
    suite, same = found.suite, found.suite.same
    text = f"These chances come from {suite.count:,} simulated pairs with the noise of {same.words}"
    if same.left_out:
        turned = count(same.left_out, "item")
        text += f", less {turned} that went from all runs passing to none, or back"
    text += "."
    if any(suite.passes.reruns):
        text += " They are for a gate that is given as many whole reruns as this one."
    if not same.known and found.rates[SHIP][0] < 1:
        text += " A real change can inflate them; a rerun of the baseline avoids that."
    if found.assumed:
        names = ", ".join(f"`{name}`" for name in found.assumed)
        text += f" Not simulated, and taken as met: {names}."
    return text
