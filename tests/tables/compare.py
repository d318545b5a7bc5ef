import pandas as pd

from opik_verify_nb.evidence.store import FRAMES


def assert_same_frames(first, second):
    for name in FRAMES:
        pd.testing.assert_frame_equal(
            getattr(first, name), getattr(second, name), check_exact=True, obj=name
        )


def values(column):
    """A column as a list in which anything missing is None."""
    return [None if pd.isna(value) else value for value in column.tolist()]


def tags_of(experiment):
    ids = experiment.items["item_id"]
    return [(ids[item], tag) for item, tag in experiment.tags.itertuples(index=False)]
