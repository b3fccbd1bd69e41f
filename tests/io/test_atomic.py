import errno

import numpy as np
import pytest

from jaxgfa import io


def test_an_interrupt_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "a.txt"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), io.atomic_path(path) as temporary:
        temporary.write_text("ne")
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"


def test_a_full_disk_names_the_target_and_keeps_it(tmp_path, monkeypatch):
    def fill_disk(file, data):
        file.write(b"part")
        raise OSError(errno.ENOSPC, "No space left on device")

    path = tmp_path / "a.npy"
    path.write_text("old")
    monkeypatch.setattr(np, "save", fill_disk)
    with pytest.raises(OSError, match="No space") as caught:
        io.write(path, np.ones(3))
    assert caught.value.filename == str(path)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"


def test_permissions_are_the_usual_ones_or_the_old_file_s(tmp_path):
    usual, path = tmp_path / "usual", tmp_path / "a.npy"
    usual.touch()
    io.write(path, [1])
    assert path.stat().st_mode == usual.stat().st_mode
    path.chmod(0o640)
    io.write(path, [2])
    assert path.stat().st_mode & 0o777 == 0o640


def test_a_link_is_written_through(tmp_path):
    link = tmp_path / "link.npy"
    link.symlink_to(tmp_path / "real.npy")
    io.write(link, [7])
    assert link.is_symlink()
    assert np.load(tmp_path / "real.npy") == [7]
