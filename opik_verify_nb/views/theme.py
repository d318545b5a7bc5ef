"""The word, mark and colour of each status, criterion state and change."""

from dataclasses import dataclass

# Each has a contrast of at least 3:1 on both white and a dark theme's background.
GREEN, RED, AMBER, BLUE, VIOLET = "#1f9254", "#dc4446", "#bd7a00", "#3b82d6", "#8f68d8"
GREY = "#80858d"


@dataclass(frozen=True)
class Look:
    """How an outcome is shown. The word and the mark carry the meaning without the colour."""

    word: str
    mark: str
    colour: str

    @property
    def tint(self) -> str:
        """The colour as a background that suits light and dark themes."""
        return tint(self.colour, 0.12)


STATUSES = {
    "ship": Look("SHIP", "✓", GREEN),
    "hold": Look("HOLD", "✗", RED),
    "needs_review": Look("NEEDS REVIEW", "?", AMBER),
    "insufficient_evidence": Look("INSUFFICIENT EVIDENCE", "?", AMBER),
    "blocked": Look("BLOCKED", "!", GREY),
    "pass": Look("PASS", "✓", GREEN),
    "fail": Look("FAIL", "✗", RED),
    "inconclusive": Look("INCONCLUSIVE", "?", AMBER),
}
STATES = {
    "passed": Look("pass", "✓", GREEN),
    "failed": Look("fail", "✗", RED),
    "not_evaluated": Look("unknown", "?", AMBER),
    "not_applicable": Look("n/a", "–", GREY),
    "reported": Look("info", "·", GREY),
}
CHANGES = {
    "fixed": Look("fixed", "▲", GREEN),
    "regressed": Look("regressed", "▼", RED),
    "still_passing": Look("still passing", "✓", GREY),
    "still_failing": Look("still failing", "✗", GREY),
    "missing": Look("missing", "?", AMBER),
    "unscored": Look("unscored", "–", GREY),
}


def tint(colour: str, opacity: float) -> str:
    red, green, blue = bytes.fromhex(colour[1:])
    return f"rgba({red},{green},{blue},{opacity:.2f})"


def status_look(status: str, hypothetical: bool = False) -> Look:
    """A verdict's look. A hypothetical one says so, and never has a real one's mark or colour."""
    look = STATUSES[status]
    return Look(f"HYPOTHETICAL {look.word}", "~", VIOLET) if hypothetical else look
