"""Facts about the machine or container that this process runs in."""

import getpass
import os
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

# By the controller list of a line of /proc/self/cgroup (empty in version 2): its mount point and its limit file.
_MEMORY_LIMIT_FILES = {"": ("sys/fs/cgroup", "memory.max"), "memory": ("sys/fs/cgroup/memory", "memory.limit_in_bytes")}


def get_user_name() -> str:
    """Return the login name, or "uid-N" if the user id has none, as in Kubernetes and OpenShift."""
    try:
        return getpass.getuser()
    except OSError:
        return f"uid-{os.getuid()}"


@cache
def get_memory_limit_bytes(root: Path = Path("/")) -> int:
    """Return the machine's memory, or the lowest limit on this process's control group and its ancestors."""
    import psutil

    limits = [psutil.virtual_memory().total]
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group_name = line.split(":", 2)
            if controllers not in _MEMORY_LIMIT_FILES:
                continue
            mount_point, file_name = _MEMORY_LIMIT_FILES[controllers]
            group = PurePosixPath(group_name.lstrip("/"))
            for ancestor in (group, *group.parents):
                with suppress(OSError, ValueError):  # a container sees no ancestors, and "max" means no limit
                    limits.append(int((root / mount_point / ancestor / file_name).read_text()))
    return min(limits)
