"""A criterion whose findings on the whole suite are of several kinds."""

from dataclasses import dataclass

from opik_verify_nb.gate.criterion import Criterion


@dataclass(frozen=True, kw_only=True, eq=False)
class SuiteCriterion(Criterion):
    """It says what a person who accepts it has read.

    Attributes:
        concerns: What its findings on the whole suite are about. Accepting one covers no other.
        acceptable: False where only more evidence can settle it, though it asks for a review.
    """

    concerns: tuple[str, ...] = ()
    acceptable: bool = True
