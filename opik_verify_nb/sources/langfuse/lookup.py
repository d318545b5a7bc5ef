"""From an id or a name to an experiment on the server."""

from collections.abc import Callable, Mapping, Sequence

from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.sources.langfuse import routes
from opik_verify_nb.sources.langfuse.routes import Summary
from opik_verify_nb.sources.langfuse.server import Server

_LISTED = 5


def find_experiments(
    server: Server, wanted: Sequence[str], dataset_names: Callable[[], Mapping[str, str]]
) -> list[Summary]:
    """The experiment for each of `wanted`: an id, a run's name, or `DATASET/NAME`.

    Raises:
        VerifyError: No experiment answers to one of them, or several do.
    """
    found = {summary.id: summary for summary in routes.summaries(server, "id", wanted)}
    names = [text for text in wanted if text not in found]
    # The names of datasets and of runs may both hold slashes, so any slash may part the two.
    endings = [text.split("/", n)[-1] for text in names for n in range(text.count("/") + 1)]
    named = routes.summaries(server, "name", sorted(set(filter(None, endings)))) if names else []

    def full_name(summary: Summary) -> str:
        dataset = summary.dataset_id and dataset_names().get(summary.dataset_id)
        return f"{dataset}/{summary.name}" if dataset else summary.name

    for text in names:
        matches = [each for each in named if text in (each.name, full_name(each))]
        if not matches:
            raise VerifyError(
                "unreadable_source",
                f"Langfuse at {server.address} has no experiment with the id or name {text!r} in "
                "the project of these keys. A new one can take ten minutes to show; plans hide "
                "old ones.",
                "Use the run's whole name as Langfuse lists it, and the keys of its project.",
            )
        if len(matches) > 1:
            listed = ", ".join(f"{full_name(each)} (id {each.id})" for each in matches[:_LISTED])
            raise VerifyError(
                "several_experiments",
                f"{len(matches):,} experiments are named {text!r}, such as {listed}.",
                "Write langfuse:DATASET/NAME, or langfuse:ID.",
            )
        found[text] = matches[0]
    return [found[text] for text in wanted]
