"""What a workspace requires of its file system."""

import os
from pathlib import Path

import psutil

from plantmap.core.common.errors import InputError

_NETWORK_FILE_SYSTEMS = frozenset(
    {"nfs", "nfs4", "cifs", "smb3", "smbfs", "afpfs", "afs", "ceph", "glusterfs", "lustre", "beegfs", "gpfs"}
    | {"webdav", "davfs", "sshfs", "rclone", "s3fs", "gcsfuse", "blobfuse2"}
)


def require_local_disk(directory: Path) -> None:
    """Raise `InputError` if the resolved `directory` is on a network share, where SQLite's WAL mode is unsafe."""
    # Of several mounts at one path, the last is visible.
    mounts = [mount for mount in psutil.disk_partitions(all=True)[::-1] if directory.is_relative_to(mount.mountpoint)]
    mount = max(mounts, key=lambda each: len(each.mountpoint), default=None)
    if directory.drive.startswith("\\\\") and not directory.drive.endswith(":"):
        description = "a UNC path"
    elif mount and (mount.fstype.removeprefix("fuse.") in _NETWORK_FILE_SYSTEMS or "remote" in mount.opts.split(",")):
        description = f"{mount.fstype} at {mount.mountpoint}"
    else:
        return
    raise InputError(
        f"The workspace {directory} is on a network share ({description}), where its database could be corrupted. "
        "Move the directory to a local disk, and name it with --workspace. Backups may be written to the share."
    )


def sync_to_disk(path: Path) -> None:
    """Flush the contents of the file `path`, or the entries of the directory `path`, to the disk."""
    if os.name == "nt" and path.is_dir():  # Windows cannot open a directory
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
