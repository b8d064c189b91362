"""The lock that serializes updates of one model."""

import os
import stat

import filelock
import pytest

from fuzzytx.exceptions import FileError
from fuzzytx.io.locking import lock_file


def is_locked(lock_path):
    with lock_path.open("rb") as file:
        return not filelock.lock_descriptor(file.fileno(), blocking=False)


def test_lock_file_is_accessible_to_other_users_under_any_umask(tmp_path):
    previous_umask = os.umask(0o077)
    try:
        with lock_file(tmp_path / "model"):
            assert is_locked(tmp_path / ".model.lock")
    finally:
        os.umask(previous_umask)
    assert not is_locked(tmp_path / ".model.lock")
    assert stat.S_IMODE((tmp_path / ".model.lock").stat().st_mode) == 0o666


def test_read_only_lock_file_of_another_user_is_locked(tmp_path, monkeypatch):
    lock_path = tmp_path / ".model.lock"
    lock_path.touch()
    original_open = os.open

    # The superuser, who may run the tests, can write any file whatever its mode.
    def open_as_other_user(path, flags, *arguments):
        if path == lock_path and flags & os.O_RDWR and not flags & os.O_EXCL:
            raise PermissionError(13, "Permission denied")
        return original_open(path, flags, *arguments)

    monkeypatch.setattr(os, "open", open_as_other_user)
    with lock_file(tmp_path / "model"):
        assert is_locked(lock_path)


def test_inaccessible_lock_file_is_named(tmp_path):
    (tmp_path / ".model.lock").mkdir()
    with pytest.raises(FileError, match=r"\.model\.lock: cannot be locked"), lock_file(tmp_path / "model"):
        pass
