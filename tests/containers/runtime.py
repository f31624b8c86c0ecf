"""Starts containers that have no network, from the root file system that ci/containers has made."""

import json
import os
import subprocess
import tempfile
import unittest
from collections.abc import Sequence
from pathlib import Path

TOP = Path(__file__).resolve().parents[2]
WORK = Path(os.environ["CORDON_CONTAINERS"])
RELEASE = Path(os.environ["CORDON_RELEASE"])
IMAGE = "localhost/debian"
USER = "20517:20517"

# What podman's profile lets through and Docker's does not, of the calls that Cordon might make.
NOT_IN_DOCKER = [
    "clone",
    "clone3",
    "fsconfig",
    "fsmount",
    "fsopen",
    "fspick",
    "keyctl",
    "mount",
    "mount_setattr",
    "move_mount",
    "open_tree",
    "pidfd_getfd",
    "pivot_root",
    "setns",
    "umount2",
    "unshare",
]
NAMESPACE_FLAGS = 0x7E020000

# Makes a repository in the current folder.
REPOSITORY = """git init -q && git config user.name Test
git config user.email test@example.invalid
git commit -q --allow-empty -m Start
"""


def docker_profile() -> str:
    """The option that gives a container Docker's default filter."""
    path = os.environ.get("DOCKER_SECCOMP")
    if not path:
        profile = json.loads(Path("/usr/share/containers/seccomp.json").read_text())
        for rule in profile["syscalls"]:
            rule["names"] = [name for name in rule["names"] if name not in NOT_IN_DOCKER]
        plain = {"index": 0, "value": NAMESPACE_FLAGS, "op": "SCMP_CMP_MASKED_EQ"}
        refused = [name for name in NOT_IN_DOCKER if not name.startswith("clone")]
        profile["syscalls"] += [
            {"names": ["clone"], "action": "SCMP_ACT_ALLOW", "args": [plain]},
            {"names": refused, "action": "SCMP_ACT_ERRNO", "errnoRet": 1},
        ]
        path = str(WORK / "docker.json")
        Path(path).write_text(json.dumps(profile))
    return f"--security-opt=seccomp={path}"


class Case(unittest.TestCase):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory(dir=WORK)
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.folder.chmod(0o755)

    def call(self, *words: str | Path, status: int = 0) -> str:
        """Gives the output and the errors of a program that must end with `status`."""
        ran = subprocess.run(
            words,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd=TOP,
            text=True,
            timeout=900,
        )
        self.assertEqual(ran.returncode, status, ran.stdout)
        return ran.stdout

    def contained(self, script: str, options: Sequence[str] = (), status: int = 0) -> str:
        """Runs a script in a new container, which has the release's files in /release."""
        start = ["podman", "run", "--rm", "--network=none", f"--volume={RELEASE}:/release:ro"]
        return self.call(*start, *options, IMAGE, "bash", "-ec", script, status=status)
