"""The user name and the memory limit in a container."""

import os

import psutil
import pytest
from support.hub_fixtures import write_files

from goldhub import Hub
from goldhub.common.host import get_memory_limit_bytes


def test_a_user_id_without_a_name_can_open_a_hub(monkeypatch):
    for name in ("LOGNAME", "USER", "LNAME", "USERNAME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(os, "getuid", lambda: 1_000_650_000)
    assert Hub().user == "uid-1000650000"


@pytest.mark.parametrize(
    ("groups", "limit_files", "expected_limit"),
    [
        ("0::/", {"memory.max": "1000\n"}, 1000),
        ("0::/pod/app", {"pod/memory.max": "2000\n", "pod/app/memory.max": "max\n"}, 2000),
        ("5:cpu,cpuacct:/\n4:memory:/docker/1f", {"memory/memory.limit_in_bytes": "3000\n"}, 3000),
        ("4:memory:/", {"memory/memory.limit_in_bytes": "9223372036854771712\n"}, None),
        (None, {}, None),
    ],
)
def test_the_memory_limit_is_the_lowest_of_the_control_groups(tmp_path, groups, limit_files, expected_limit):
    write_files(tmp_path / "sys/fs/cgroup", limit_files)
    write_files(tmp_path, {"proc/self/cgroup": groups} if groups else {})
    assert get_memory_limit_bytes(tmp_path) == (expected_limit or psutil.virtual_memory().total)
