"""How large an input may be. Each limit is well above real use."""

from opik_verify_nb.evidence.errors import VerifyError

MAX_BYTES = 4 * 2**30
MAX_ROWS = 20_000_000
MAX_COLUMNS = 2_000
MAX_DEPTH = 50


def check_limit(label: str, count: int, limit: int, unit: str) -> None:
    """Refuse an input whose `count` of `unit` is past `limit`."""
    if count > limit:
        raise too_large(label, limit, unit)


def too_large(label: str, limit: int, unit: str) -> VerifyError:
    return VerifyError(
        "too_large",
        f"{label} has more than {limit:,} {unit}, which is the limit.",
        "Leave out what the verdict does not need, or split the suite.",
    )
