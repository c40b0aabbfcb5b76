"""Where gfnet keeps what it can work out again."""

import os
import socket
from pathlib import Path

import psutil

from gfnet.launch import on_several_machines

NETWORK_FILE_SYSTEMS = ("nfs", "lustre", "gpfs", "beegfs", "ceph", "cifs", "smb", "wekafs", "panfs", "fuse.")


def cache_folder() -> Path:
    shared = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("GFNET_CACHE") or shared / "gfnet")


def folder_of_this_machine() -> Path:
    """A part of the cache that no other machine writes. SQLite needs that: its locks do not hold across a network."""
    folder = cache_folder()
    if on_several_machines() or _file_system_of(folder).startswith(NETWORK_FILE_SYSTEMS):
        return folder / socket.gethostname()
    return folder


def _file_system_of(path: Path) -> str:
    types = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    path = path.resolve()
    return next((types[folder] for folder in (path, *path.parents) if folder in types), "")
