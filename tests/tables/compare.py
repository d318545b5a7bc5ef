import pandas as pd


def assert_same_frames(first, second):
    for name in ("items", "runs", "checks"):
        pd.testing.assert_frame_equal(
            getattr(first, name), getattr(second, name), check_exact=True, obj=name
        )


def values(column):
    """A column as a list in which anything missing is None."""
    return [None if pd.isna(value) else value for value in column.tolist()]


def tags_of(experiment):
    return list(experiment.tags.itertuples(index=False, name=None))
