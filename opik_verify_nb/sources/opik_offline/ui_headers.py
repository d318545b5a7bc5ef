"""What each header in an export from Opik's web interface means."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from opik_verify_nb.evidence.errors import VerifyError

_FIGURE = r"status|duration|total_estimated_cost|usage\.total_tokens"
_RESULT = r"assertion_\d+\.(?:name|result|reason)|feedback_scores\..+"
_BY_RESULT = re.compile(rf"(.*?\.)??(?:{_RESULT})", re.IGNORECASE | re.DOTALL)
_BY_FIGURE = re.compile(rf"(.*?\.)??(?:{_FIGURE})", re.IGNORECASE | re.DOTALL)
_RUN_FIELD = re.compile(rf"{_FIGURE}|{_RESULT}|output(?:\..+)?", re.IGNORECASE | re.DOTALL)
_NESTED = re.compile(r"dataset\.|(?:.*\.)?(?:output|comments|feedback_scores)\.", re.IGNORECASE)
_SPACED = re.compile(
    r"feedback scores|total estimated cost|assertion \d+(?=\.)| reason$", re.IGNORECASE
)
_PLAIN_TABLE = re.compile(r"passed|item_id|run|score\..+", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class Headers:
    """The headers as written, by meaning.

    Attributes:
        id: The item id's, which Opik hides by default.
        data: Those of the item's data, by field.
        sides: For each experiment's name ("" if there is but one), its headers by Opik's name.
    """

    id: str | None
    data: dict[str, str] = field(default_factory=dict)
    sides: dict[str, dict[str, str]] = field(default_factory=dict)


def find_headers(label: str, written: Sequence[str]) -> Headers | None:
    """The meaning of an export's headers; None for any other table.

    Raises:
        VerifyError: Two headers mean the same.
    """
    shouted = all(header == header.upper() for header in written)
    names = {_joined(h.strip().lower() if shouted else h.strip()): h for h in written}
    if any(map(_PLAIN_TABLE.fullmatch, names)):
        return None
    data = {name[8:]: header for name, header in names.items() if name[:8].lower() == "dataset."}
    prefixes = _prefixes(list(names), bool(data))
    if not prefixes:
        return None
    if len(names) < len(written):
        raise VerifyError(
            "unreadable_source",
            f"{label} has two columns that mean the same.",
            "Export it again.",
        )
    sides = {
        prefix.removesuffix("."): {
            _own_name(name[len(prefix) :]): header
            for name, header in names.items()
            if name.startswith(prefix) and _RUN_FIELD.fullmatch(name[len(prefix) :])
        }
        for prefix in prefixes
    }
    id_header = next((header for name, header in names.items() if name.lower() == "id"), None)
    return Headers(id=id_header, data=data, sides=sides)


def _joined(header: str) -> str:
    """`Feedback Scores` and its kin as Opik spells them, lest a column be passed over."""
    return _SPACED.sub(lambda words: words[0].lower().replace(" ", "_"), header)


def _prefixes(names: list[str], has_data: bool) -> list[str]:
    """What each experiment's headers begin with. A name may itself hold dots."""
    found = []
    for name in names:
        # `status` alone is too common a word to mark an export.
        match = _BY_RESULT.fullmatch(name) or (_BY_FIGURE.fullmatch(name) if has_data else None)
        if match and not _NESTED.match(match[1] or ""):
            found.append(match[1] or "")
    return list(dict.fromkeys(found))


def _own_name(name: str) -> str:
    """Opik's words in lower case; the names of scores and output fields as they are."""
    kind, dot, rest = name.partition(".")
    keeps_case = kind.lower() in ("feedback_scores", "output")
    return kind.lower() + dot + (rest if keeps_case else rest.lower())
