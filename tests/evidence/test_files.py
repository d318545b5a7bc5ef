import errno
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.files import write_whole

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX modes and devices")


@pytest.mark.parametrize("overwrite", [True, False])
def test_a_write_that_fails_leaves_the_folder_as_it_was(tmp_path, monkeypatch, overwrite):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / "old").write_text("earlier")
    monkeypatch.setattr(os, "fsync", full)
    for name in ("old", "new"):
        with pytest.raises(VerifyError, match="No space left"):
            write_whole(tmp_path / name, "later", overwrite)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"old": "earlier"}


@posix
def test_a_replaced_file_keeps_its_mode_and_its_link(tmp_path):
    file, link = tmp_path / "file", tmp_path / "link"
    file.touch(0o600)
    link.symlink_to(file)
    write_whole(link, "é\r\n")
    assert link.is_symlink()
    assert (file.stat().st_mode & 0o777, file.read_bytes()) == (0o600, b"\xc3\xa9\r\n")


@posix
def test_a_pipe_is_written_to(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with ThreadPoolExecutor() as pool:
        received = pool.submit(pipe.read_bytes)
        write_whole(pipe, b"report")
    assert received.result() == b"report"


@posix
def test_redirected_output_continues_after_what_was_printed(tmp_path):
    program = (
        "from pathlib import Path; from opik_verify_nb.evidence.files import write_whole;"
        "print('before'); write_whole(Path('/dev/stdout'), 'report\\n'); print('after')"
    )
    with (tmp_path / "log").open("w") as log:
        subprocess.run([sys.executable, "-c", program], stdout=log, check=True)
    assert (tmp_path / "log").read_text() == "before\nreport\nafter\n"


def test_of_two_writers_that_race_for_a_new_path_one_is_refused(tmp_path, monkeypatch):
    both_drafted = Barrier(2, timeout=30)
    monkeypatch.setattr(os, "fsync", lambda _: both_drafted.wait())
    with ThreadPoolExecutor(2) as pool:
        tries = {text: pool.submit(write_whole, tmp_path / "new", text, False) for text in "ab"}
    winner = (tmp_path / "new").read_text()
    assert tries.pop(winner).exception() is None
    assert [attempt.exception().code for attempt in tries.values()] == ["file_exists"]
