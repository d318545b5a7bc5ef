"""Addresses of the source's own pages that compare the two sides."""

from urllib.parse import quote

from opik_verify_nb.evidence.pair import Pair


def compare_url(pair: Pair) -> str | None:
    return _filled(pair, pair.candidate.info.compare_url)


def item_url(pair: Pair, item_id: str) -> str | None:
    """The compare page, opened on one item."""
    page = _filled(pair, pair.candidate.info.item_url)
    if not page or not item_id:
        return None
    if "{trace}" in page:
        runs = pair.candidate.runs
        traces = runs["trace_id"][runs["item_id"] == item_id].dropna()
        if traces.empty:
            return None
        page = page.replace("{trace}", quote(traces.iloc[0], safe=""))
    return page.replace("{item}", quote(item_id, safe=""))


def _filled(pair: Pair, template: str | None) -> str | None:
    """`None` unless both sides are on one server."""
    before, after = (experiment.info for experiment in pair.experiments)
    if not template or not before.experiment_id or not after.experiment_id:
        return None
    if not before.compare_url or before.server != after.server:
        return None
    link = template.replace("{baseline}", quote(before.experiment_id, safe=""))
    return link.replace("{candidate}", quote(after.experiment_id, safe=""))
