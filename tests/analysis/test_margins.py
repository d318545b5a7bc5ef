import pytest

from tests.builders import criteria, on, suite, verdict


def rows(result):
    return result.explain().margins.set_index("name").to_dict("index")


def test_margins_are_in_items_and_milliseconds():
    found = rows(
        verdict(suite(duration_ms=1000), suite({3: "F"}, duration_ms=1212), pass_rate=0.75)
    )
    assert "evidence_strength" not in found
    assert found["regressions"]["margin"] == "1 item over"
    assert found["regressions"]["items"] == ["i03"]
    assert found["pass_rate"]["margin"] == "2 items to spare"
    assert found["latency"]["margin"] == "38 ms to spare"
    assert (found["latency"]["value"], found["latency"]["limit"]) == pytest.approx((0.212, 0.25))
    assert found["cost"]["margin"] == "no cost data"


def test_a_value_exactly_at_its_limit_has_no_margin():
    assert rows(verdict(suite(cost=0.36), suite(cost=0.45)))["cost"]["margin"] == "at the limit"


@pytest.mark.parametrize(
    ("name", "passes_at", "step"),
    [
        ("min_items", 11, 1),
        ("regressions", 1, -1),
        ("pass_rate", 0.909, 0.001),
        ("subgroups", 4, -1),
        ("latency", 1.334, -0.001),
        ("cost", 0.5, -0.001),
        ("completeness", 1, -1),
    ],
)
def test_a_gate_passes_at_the_stated_value_and_not_before(name, passes_at, step):
    def data(number):
        return {"topic": "few" if number < 3 else "many"}

    result = verdict(
        suite(duration_ms=300, cost=0.2, data=data),
        suite({0: "F", 5: "?"}, duration_ms=700, cost=0.3, data=data),
        min_items=20,
        subgroup_key="topic",
    )
    row = rows(result)[name]
    assert row["passes_at"] == passes_at
    assert criteria(result.what_if(**{row["key"]: passes_at}))[name]["passed"]
    assert criteria(result.what_if(**{row["key"]: passes_at + step}))[name]["passed"] is False


def test_no_value_is_offered_where_none_would_pass():
    tags = on({0: "safety", 1: "safety"})
    found = rows(
        verdict(suite(tags=tags, cost=1), suite({0: "F", 1: "?"}, tags=tags, cost=50)),
    )
    for name in ("safety", "completeness", "cost"):
        assert (found[name]["state"], found[name]["passes_at"]) == ("failed", None)
