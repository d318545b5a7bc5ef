"""Whether fixes and regressions differ by more than chance. It is shown, and never gates."""

import pandas as pd

from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.evidence.outcomes import is_tested_fix
from opik_verify_nb.gate.criterion import Criterion
from opik_verify_nb.gate.exact import sign_test
from opik_verify_nb.gate.keys import Keys
from opik_verify_nb.gate.rule import Rule
from opik_verify_nb.gate.wording import count, p_value

# Five flips in one direction give p = 0.0625, so no fewer than six can reach 0.05.
FEWEST_FLIPS = 6


def tested_flips(comparison: Comparison) -> tuple[pd.Series, pd.Series]:
    """The fixes and the regressions, less those that a hesitant judge or a crash explains."""
    firm = ~comparison.items["judge_hesitated"]
    return is_tested_fix(comparison.items) & firm, comparison.regressed & firm


def evidence_strength(comparison: Comparison, policy: Keys) -> Criterion:
    fixed, regressed = tested_flips(comparison)
    fixes, regressions = int(fixed.sum()), int(regressed.sum())
    p = float(sign_test(fixes, regressions))
    note = "Exact two-sided sign test on the flips, flaky ones included. It is never a gate."
    if fixes + regressions == 0:
        note += " No item flipped, which is too few to tell from noise."
    elif fixes + regressions < FEWEST_FLIPS:
        note += f" With {count(fixes + regressions, 'flip')}, they are too few to tell from noise."
    if hesitant := int(comparison.items["judge_hesitated"].sum()):
        note += f" Left out: {hesitant:,} where a hesitant judge flipped on the same output."
    if crashed := int((comparison.fixed & ~is_tested_fix(comparison.items)).sum()):
        note += f" Left out: {crashed:,} fixed where the baseline had crashed."
    return Criterion(
        state="reported",
        observed=p,
        limit="not a gate",
        finding=f"{fixes:,} fixed, {regressions:,} regressed, {p_value(p)}",
        note=note,
        items=comparison.ids(fixed | regressed),
    )


RULE = Rule("evidence_strength", evidence_strength, None)
