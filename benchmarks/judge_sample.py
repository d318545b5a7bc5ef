"""Bias and coverage of `check_judge` on the explorer's sample: python -m benchmarks.judge_sample

Each suite is synthetic, with people's labels known for every output. The truth is counted from
all of them. A draw shuffles each stratum, as the hashes of other ids would, and labels as many of
its items as the explorer offers in the first rounds.
"""

import argparse

import numpy as np
import pandas as pd

import opik_verify_nb as ov
from opik_verify_nb.analysis.judge import sample
from opik_verify_nb.analysis.judge.agreement import MEASURES, estimates

# The judge's chances of passing what people fail, and of failing what they pass.
JUDGES = {"good": (0.05, 0.02), "lenient": (0.35, 0.05)}


def synthetic_runs(items, false_pass, false_fail, seed=0):
    """A row per side and item. Most items keep their answer, and then the judge's error too."""
    random = np.random.default_rng(seed)
    draws = random.random((2, 2, items))
    draws[:, 1] = np.where(random.random(items) < 0.75, draws[:, 0], draws[:, 1])
    people = draws[0] < 0.8
    judge = people ^ (draws[1] < np.where(people, false_fail, false_pass))
    sides = np.repeat(["baseline", "candidate"], items)
    columns = {"number": np.tile(np.arange(items), 2), "side": sides, "output": sides}
    return pd.DataFrame(columns | {"judge": judge.ravel(), "people": people.ravel()})


def counted(runs):
    """The four measures by plain counting."""
    judge, people = runs["judge"], runs["people"]
    agreement = (judge == people).mean()
    chance = judge.mean() * people.mean() + (1 - judge.mean()) * (1 - people.mean())
    figures = agreement, (agreement - chance) / (1 - chance), judge[people], ~judge[~people]
    return pd.Series([np.mean(figure) for figure in figures], MEASURES)


def simulate(runs, draws, rounds=1, seed=0):
    """A row per measure: its truth, the mean estimate, and how often the interval held it."""
    random, found, plain = np.random.default_rng(seed), [], []
    runs = runs.assign(item_id=runs["number"].map("{:05}".format))
    sides = (rows.assign(passed=rows["judge"]) for _, rows in runs.groupby("side"))
    verdict = ov.verify(*(rows[["item_id", "passed", "output"]] for rows in sides))
    offered = sample.outputs(verdict._outcome.comparison)
    drawn = sample.in_sample(offered, offered["output_id"][offered["round"] < rounds])
    sizes = sample.stratum_sizes(offered, drawn)
    places = offered.assign(drawn=drawn).drop_duplicates("item_id").astype({"item_id": str})
    runs = runs.merge(places[["item_id", "stratum"]])
    for _ in range(draws):
        shuffled = places.sample(frac=1, random_state=random).sort_values("stratum", kind="stable")
        taken = places.sort_values("stratum", kind="stable")["drawn"].to_numpy()
        labels = runs[runs["item_id"].isin(shuffled["item_id"][taken])]
        found.append(estimates(labels, sizes))
        plain.append(counted(labels))
    found, truth = pd.DataFrame(found), counted(runs)
    low, high = (
        found[[f"{name}_{end}" for name in MEASURES]].to_numpy() for end in ("low", "high")
    )
    return pd.DataFrame(
        {
            "items_labelled": sizes["drawn"].sum(),
            "truth": truth,
            "mean": found[list(MEASURES)].mean(),
            "standard_error": found[list(MEASURES)].sem(),
            "unweighted": pd.DataFrame(plain).mean(),
            "coverage": ((low <= truth.to_numpy()) & (truth.to_numpy() <= high)).mean(axis=0),
            "width": (high - low).mean(axis=0),
        }
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=500)
    draws = parser.parse_args().draws
    for name, errors in JUDGES.items():
        for rounds in (1, 3):
            table = simulate(synthetic_runs(1000, *errors), draws, rounds)
            print(f"\n{name} judge, {rounds} round(s)\n{table.round(3).to_string()}", flush=True)


if __name__ == "__main__":
    main()
