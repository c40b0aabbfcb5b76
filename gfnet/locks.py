"""Locks between processes. The system frees them when a process ends, however it ends.

Where the system or the file system has no such locks, nothing is locked.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from gfnet.errors import GfnetError

RUN_LOCK = ".gfnet-lock"


def _lock(descriptor: int, *, shared: bool = False, wait: bool = True) -> bool:
    """Locks an open file or folder. Returns False if another process holds the lock and `wait` is false."""
    try:
        import fcntl

        operation = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        if not wait:
            operation |= fcntl.LOCK_NB
        fcntl.flock(descriptor, operation)
    except BlockingIOError:
        return False
    except (ImportError, OSError):
        pass
    return True


@contextmanager
def folder_locked(folder: Path, *, shared: bool = False) -> Iterator[None]:
    """Holds a lock on a folder, after waiting for its turn.

    Args:
        folder: The folder, which need not be writable.
        shared: Whether other processes may hold a shared lock at the same time, as readers may.
    """
    with ExitStack() as stack:
        with suppress(OSError):  # the folder is gone, which the caller will find out
            descriptor = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            _lock(descriptor, shared=shared)
        yield


@contextmanager
def claimed_for_a_run(out: Path) -> Iterator[None]:
    """Makes a run's output folder and keeps other runs out of it. Folders that this made go again if they stay empty.

    Raises:
        GfnetError: If another run has claimed the folder, or it cannot be written.
    """
    folders = [out, *out.absolute().parents]
    made = [folder for folder in folders if not folder.exists()]
    path = out / RUN_LOCK  # a file, for NFS shares only the locks of files among machines
    with ExitStack() as stack:
        stack.callback(_remove_if_empty, made)
        try:
            out.mkdir(parents=True, exist_ok=True)
            file = stack.enter_context(path.open("a"))
        except OSError as error:
            raise GfnetError(f"cannot write to {out}: {error.strerror}") from error
        is_locked = _lock(file.fileno(), wait=False)
        if not is_locked or not _is_still_there(file.fileno(), path):
            raise GfnetError(f"another run is writing to {out}; wait for it, or choose another --out")
        try:
            yield
        finally:
            with suppress(OSError):
                path.unlink()


def _is_still_there(descriptor: int, path: Path) -> bool:
    """Whether the open file is still at the path. A run that was ending may have removed it before it was locked."""
    return path.exists() and os.path.samestat(os.fstat(descriptor), path.stat())


def _remove_if_empty(folders: list[Path]) -> None:
    with suppress(OSError):
        for folder in folders:
            folder.rmdir()
