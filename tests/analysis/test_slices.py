from itertools import product

import numpy as np
import pandas as pd
import pytest

from opik_verify_nb.analysis import slices
from tests.builders import on, suite, verdict


def data(number):
    return {
        "topic": f"t{number % 6}",
        "copy": f"c{number % 6}",
        "lang": "de" if number % 12 < 6 else "en",
        "ticket": f"T-{number}",
        "row": number,
        "question": f"Could you please tell me where my order number {number % 3} has got to?",
        "empty": None,
    }


def fallen(regressed, fixed=(), **options):
    before, after = (dict.fromkeys(numbers, "F") for numbers in (fixed, regressed))
    return verdict(suite(before, size=96, data=data), suite(after, size=96, data=data), **options)


def test_ids_free_text_and_empty_fields_are_left_out():
    assert "searched by topic, copy, lang;" in repr(fallen([0]).find_slices())


def test_one_finding_is_named_once_despite_an_overall_gain():
    result = fallen(range(0, 72, 6), fixed=[n for n in range(40) if n % 6])
    found = result.find_slices()
    assert found[["slice", "items", "fixes", "regressions"]].to_numpy().tolist() == [
        ["topic=t0", 16, 0, 12]
    ]


def test_past_the_limit_fields_are_searched_singly_and_it_says_so(monkeypatch):
    monkeypatch.setattr(slices, "MOST_PAIRED", 2)
    in_a_pair = fallen(range(0, 96, 12), fixed=range(6, 96, 12)).find_slices()
    assert "the last 1 field only singly" in repr(in_a_pair)
    assert not in_a_pair["slice"].str.contains("& lang").any()
    alone = fallen([n for n in range(48) if n % 12 >= 6]).find_slices()
    assert alone.loc[0, ["slice", "regressions"]].tolist() == ["lang=en", 24]


def test_a_fall_in_a_pair_of_fields_names_both():
    found = fallen(range(0, 96, 12), fixed=range(6, 96, 12)).find_slices()
    assert list(found["slice"]) == ["topic=t0 & lang=de"]


def test_the_adjusted_p_is_the_chance_over_every_way_to_sign_the_flips():
    regressed, fixed = [0, 6, 12, 18, 1, 7, 8], [2, 13, 14, 20]
    fields = pd.DataFrame(map(data, regressed + fixed))
    members = [
        fields.index.isin(group.index)
        for key in ("topic", "lang", ["topic", "lang"])
        for _, group in fields.groupby(key)
        if len(group) >= 3
    ]
    signs = np.array(list(product([-1, 1], repeat=len(fields))))
    scores = signs @ np.transpose(members) / np.sqrt(np.sum(members, axis=1))
    found = fallen(regressed, fixed).find_slices()
    assert found.loc[0, "slice"] == "topic=t0"
    assert found.loc[0, "p_adjusted"] == pytest.approx((scores.max(axis=1) >= 2).mean(), abs=0.03)


def test_a_fall_everywhere_is_not_blamed_on_a_slice():
    assert "The whole suite fell" in repr(fallen(range(96)).find_slices())


def test_it_says_when_nothing_stands_out():
    found = fallen([0, 6, 12, 1], fixed=[2, 3, 4]).find_slices()
    assert isinstance(found, pd.DataFrame)
    assert not found["stands_out"].any()
    assert repr(found).startswith("Nothing stands out from chance")
    assert "Nothing stands out from chance" in found._repr_html_()
    assert "Nothing stands out" not in repr(found[["slice"]].T)


def test_at_size_the_p_is_a_bound_and_says_so(monkeypatch):
    flips = range(0, 60, 6), range(1, 30, 6)
    exact = fallen(*flips).find_slices()
    monkeypatch.setattr(slices, "MOST_SIMULATED", 0)
    bound = fallen(*flips).find_slices()
    assert exact.loc[0, "p_adjusted"] <= bound.loc[0, "p_adjusted"] < 0.05
    assert "approximate" in repr(bound)
    assert "approximate" not in repr(exact)


def test_a_measure_is_searched_in_quartiles():
    def fields(number):
        return {"length": number * 7}

    after = suite(dict.fromkeys(range(30, 40), "F"), size=40, data=fields)
    found = verdict(suite(size=40, data=fields), after).find_slices()
    assert list(found["slice"]) == ["length=(203, 273]"]


def test_under_redact_views_get_only_tags_and_the_subgroup_key():
    tags = on({0: "smoke"})
    after = suite(dict.fromkeys(range(0, 72, 6), "F"), size=96, data=data, tags=tags)
    result = verdict(suite(size=96, data=data), after, redact=True, subgroup_key="lang")
    assert "searched by lang, tags;" in repr(result.explain().slices)
    assert list(result.find_slices()["slice"]) == ["topic=t0"]
    explained = result.explain()
    for text in (repr(explained), explained._repr_markdown_(), repr(explained.slices)):
        assert "t0" not in text
        assert "topic" not in text


@pytest.mark.parametrize("candidate", [suite(), suite({0: "F"}), suite(size=3)])
def test_with_nothing_to_search_it_is_empty_and_has_its_columns(candidate):
    found = verdict(suite(), candidate).find_slices()
    assert found.empty
    assert list(found)[:5] == ["slice", "items", "fixes", "regressions", "p_adjusted"]
