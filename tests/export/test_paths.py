"""Exporting over a path keeps what the path is, and a failure loses nothing."""

import os
import stat
import threading

import pytest
import torch

from torch_webgpu._export import container

pytestmark = pytest.mark.slice

OLD = b"old" * 1000


def write(path):
    container.write(path, {}, {"weight": torch.arange(4.0)})


def contents(folder):
    return {each.name: each.read_bytes() for each in folder.iterdir()}


@pytest.fixture
def new(tmp_path_factory):
    write(path := tmp_path_factory.mktemp("new") / "new")
    return path.read_bytes()


@pytest.mark.parametrize("exists", [True, False])
def test_symbolic_links_are_followed(path, new, exists):
    if exists:
        path.write_bytes(OLD)
    near, far = path.with_name("near"), path.with_name("far")
    near.symlink_to(path.name)
    far.symlink_to(near)
    write(far)
    assert far.is_symlink() and near.is_symlink()
    assert contents(path.parent) == dict.fromkeys([path.name, "near", "far"], new)


def test_a_hard_link_sees_the_new_file(path, new):
    path.write_bytes(OLD)
    os.link(path, other := path.with_name("other"))
    write(path)
    assert path.samefile(other)
    assert contents(path.parent) == dict.fromkeys([path.name, "other"], new)


@pytest.mark.skipif(os.name != "posix", reason="files have no modes here")
@pytest.mark.parametrize("mode", [0o600, 0o664, 0o755], ids=oct)
def test_the_mode_is_kept(path, mode):
    path.touch()
    path.chmod(mode)
    os.utime(path, (0, 0))
    write(path)
    assert stat.S_IMODE(path.stat().st_mode) == mode and path.stat().st_mtime > 0


def test_a_new_file_has_the_usual_mode_and_any_name(tmp_path):
    (usual := tmp_path / "usual").touch()
    write(path := tmp_path / ("\N{ROCKET}" * 63))
    assert path.stat().st_mode == usual.stat().st_mode


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="there are no named pipes here")
def test_a_pipe_stays_a_pipe(path, new):
    os.mkfifo(path)
    received = []
    reader = threading.Thread(target=lambda: received.append(path.read_bytes()), daemon=True)
    reader.start()
    write(path)
    reader.join(10)
    assert received == [new] and path.is_fifo()


@pytest.mark.parametrize("error", [OSError(28, "No space left"), KeyboardInterrupt()], ids=repr)
@pytest.mark.parametrize(("is_linked", "failing"), [(False, 0), (True, 0), (True, 1), (True, 2)])
def test_a_failed_write_leaves_the_old_file(path, monkeypatch, is_linked, failing, error):
    def fsync(_):
        if next(calls) == failing:
            raise error

    path.write_bytes(OLD)
    if is_linked:
        os.link(path, path.with_name("other"))
    calls, before = iter(range(9)), contents(path.parent)
    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(type(error), match=r"No space left\. Fix: " if error.args else None):
        write(path)
    assert contents(path.parent) == before
