"""Is the change more than noise?"""

from typing import Any

from opik_verify_nb.gate.decision import Decision
from opik_verify_nb.gate.exact import sign_test
from opik_verify_nb.gate.release.flips import attributed_flips


def evidence(decision: Decision) -> dict[str, Any]:
    """The figures behind the verdict, as JSON values. A blocked verdict has nulls."""
    if decision.comparison is None:
        return dict.fromkeys(("items", "fixes", "regressions", "sign_test_p"))
    fixes, regressions = (int(flips.sum()) for flips in attributed_flips(decision.comparison))
    return {
        "items": int(decision.comparison.scored.sum()),
        "fixes": fixes,
        "regressions": regressions,
        "sign_test_p": float(sign_test(fixes, regressions)),
    }
