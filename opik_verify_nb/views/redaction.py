"""The one place that takes content out of a frame before it is shown."""

import numpy as np
import pandas as pd

from opik_verify_nb.evidence.arrays import positions
from opik_verify_nb.evidence.schema import TEXT
from opik_verify_nb.gate.decision import Decision

CONTENT = ("input", "expected", "output", "reason", "error")


def shown(decision: Decision, frame: pd.DataFrame) -> pd.DataFrame:
    """Rows of a findings frame as they may be shown. Cut the frame to size first.

    Under `redact`, `CONTENT` columns are missing and ids that are content are hashed. Data
    fields are not handled here: a view that shows them must ask for them by name.
    """
    if not decision.redact or decision.pair is None:
        return frame
    hidden = {name: pd.array([None] * len(frame), TEXT) for name in CONTENT if name in frame}
    if "item_id" in frame:
        items = positions(frame["item_id"], decision.pair.ids)
        labels = np.full(len(frame), None)
        labels[items >= 0] = decision.pair.labels(items[items >= 0])
        hidden["item_id"] = pd.array(labels, TEXT)
    return frame.assign(**hidden)
