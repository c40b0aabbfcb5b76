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
    """False if another process holds the lock."""
    try:
        import fcntl

        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))
    except BlockingIOError:
        return False
    except (ImportError, OSError):
        pass
    return True


@contextmanager
def folder_locked(folder: Path, *, shared: bool = False) -> Iterator[None]:
    """Waits for its turn, and needs no right to write. Any number may hold a `shared` lock together."""
    with ExitStack() as stack:
        with suppress(OSError):  # the folder is gone, which the caller will find out
            descriptor = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            _lock(descriptor, shared=shared)
        yield


@contextmanager
def claimed_for_a_run(out: Path) -> Iterator[None]:
    """Refuses a folder that another run has claimed. Folders that this made are removed again if they stay empty."""
    made = [folder for folder in (out, *out.absolute().parents) if not folder.exists()]
    path = out / RUN_LOCK  # a file, for NFS shares only the locks of files among machines
    with ExitStack() as stack:
        stack.callback(_remove_if_empty, made)
        try:
            out.mkdir(parents=True, exist_ok=True)
            file = stack.enter_context(path.open("a"))
        except OSError as error:
            raise GfnetError(f"cannot write to {out}: {error.strerror}") from error
        if not (_lock(file.fileno(), wait=False) and _is_still_there(file.fileno(), path)):
            raise GfnetError(f"another run is writing to {out}; wait for it, or choose another --out")
        try:
            yield
        finally:
            with suppress(OSError):
                path.unlink()


def _is_still_there(descriptor: int, path: Path) -> bool:
    """A run that was just ending may have removed the file between its opening and its locking."""
    return path.exists() and os.path.samestat(os.fstat(descriptor), path.stat())


def _remove_if_empty(folders: list[Path]) -> None:
    with suppress(OSError):
        for folder in folders:
            folder.rmdir()
