"""The review file as people, editors and git leave it."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import opik_verify_nb as ov
from tests.builders import suite, verdict


def verify():
    return verdict(suite(), suite({3: "F", 4: "F"}))


@pytest.fixture
def text(review_file):
    verify().accept("i03", why="First reason", by="one").accept("i04", why="Second", by="two")
    return review_file.read_text()


@pytest.mark.parametrize(
    ("old", "new", "marker", "words"),
    [
        ('- item: "i04"', '<<<<<<< HEAD\n- item: "i04"', "<<<<<<<", "merge conflict"),
        ('"i04"', '"i05"', '"i05"', "was edited"),
        ('"Second"', '"Another"', '"i04"', "was edited"),
        ('  by: "two"\n', "", '"i04"', "no `by`"),
        ('  by: "two"', '  by: "two"\n  by: "three"', '"three"', "has already"),
        ('  by: "two"', '  by: ["two"]', '"two"', "wrong kind"),
        ('  by: "two"', '\tby: "two"', '"two"', "not valid YAML"),
        ('  by: "two"', '  by: "t\0wo"', "\0", "not valid YAML"),
    ],
)
def test_damage_blocks_with_its_line_and_is_not_written_over(
    text, review_file, old, new, marker, words
):
    held = verdict(suite(), suite({5: "F"}))
    review_file.write_text(damaged := text.replace(old, new))
    line = damaged[: damaged.index(marker)].count("\n") + 1
    v = verify()
    assert v.status == "blocked" and f"line {line}," in v.reason and words in v.reason
    with pytest.raises(ov.VerifyError, match=words):
        held.accept("i05", why="Third", by="three")
    assert review_file.read_text() == damaged


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_line_ends_comments_and_encodings_change_nothing(text, review_file, encoding):
    saved = (text + "# a note").replace('"one"', "one").replace("\n", "\r\n")
    review_file.write_bytes(saved.encode(encoding))
    assert verify().status == "ship"
    verdict(suite(), suite({5: "F"})).accept("i05", why="Third", by="three")
    assert review_file.read_bytes().decode().startswith(saved)


def test_a_deleted_entry_is_withdrawn(text, review_file):
    review_file.write_text(text[: text.index('- item: "i04"')])
    assert verify().regressions["item_id"].tolist() == ["i04"]


def test_accepting_twice_writes_once_and_a_second_opinion_is_kept(text, review_file):
    v = verify().accept("i03", why="First reason", by="one")
    assert review_file.read_text() == text
    v = v.accept("i03", why="Agreed", by="two")
    assert len(v.accepted) == 3 and v.reason.startswith("2 accepted")


def test_writers_at_the_same_time_lose_no_entry(tmp_path, review_file):
    failing = dict.fromkeys(range(6), "F")
    held = verdict(suite(), suite(failing))
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda n: held.accept(f"i{n:02}", why="Read", by="one"), failing))
    assert len(verdict(suite(), suite(failing)).accepted) == 6
    assert list(tmp_path.iterdir()) == [review_file]
