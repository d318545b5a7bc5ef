import pytest

from opik_verify_nb.sources.langfuse import links

PROJECT = "https://langfuse.example/sub/project/p1"


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        (" langfuse:abc\n", ("abc",)),
        (f"{PROJECT}/experiments/results?baseline=a%20b", ("a b",)),
        (f"{PROJECT}/experiments/results?c=new&baseline=old&layout=grid#top", ("old", "new")),
        (f"{PROJECT}/datasets/d/compare?runs=old&runs=new", ("old", "new")),
        (f"{PROJECT}/datasets/d/compare?runs=new&runs=old&baseline=old", ("old", "new")),
        (f"{PROJECT}/experiments/analytics?baseline=new&c=old", ("new", "old")),
        (f"{PROJECT}/experiments/results?baseline=a&c=b&c=c", ("a", "b", "c")),
        ("langfuse:support/run 7", ("support/run 7",)),
        (f"{PROJECT}/datasets/d/runs/one", ("one",)),
        (f"{PROJECT}/experiments/results?c=a&c=b", ("a", "b")),
        (f"{PROJECT}/experiments/results", None),
        (f"{PROJECT}/traces/t?baseline=a", None),
        ('https://opik.example/opik/w/experiments/d/compare?experiments=["a","b"]', None),
        ("langfuse:", None),
        ("http://[", None),
        ("results.csv", None),
    ],
)
def test_every_id_in_a_link_is_found(text, ids):
    assert links.experiment_ids(text) == ids
