"""Where gfnet keeps what it can work out again."""

import os
import socket
from pathlib import Path

import psutil

from gfnet.launch import on_several_machines

NETWORK_FILE_SYSTEMS = ("nfs", "lustre", "gpfs", "beegfs", "ceph", "cifs", "smb", "wekafs", "panfs", "fuse.")


def cache_folder() -> Path:
    """`GFNET_CACHE`, or else `gfnet` in the user's cache folder. It may not exist yet."""
    chosen = os.environ.get("GFNET_CACHE")
    if chosen:
        return Path(chosen)
    user_cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(user_cache, "gfnet")


def folder_of_this_machine() -> Path:
    """A part of the cache that no other machine writes. SQLite needs that: its locks do not hold across a network."""
    folder = cache_folder()
    if on_several_machines() or _file_system_of(folder).startswith(NETWORK_FILE_SYSTEMS):
        return folder / socket.gethostname()
    return folder


def _file_system_of(path: Path) -> str:
    """The type of the file system that holds the path, such as `ext4`, or "" if it is unknown."""
    mounts = psutil.disk_partitions(all=True)
    type_at = {Path(mount.mountpoint): mount.fstype for mount in mounts}
    path = path.resolve()
    for folder in (path, *path.parents):
        if folder in type_at:
            return type_at[folder]
    return ""
