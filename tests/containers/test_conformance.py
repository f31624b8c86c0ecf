"""The `container` column of the manual's table, with the programs of the static archive."""

import json
import os
import platform
import shutil
import subprocess

from runtime import RELEASE, TOP, USER, Case, docker_profile

RESTRICTED = ["--cap-drop=all", "--security-opt=no-new-privileges", "--read-only"]


def build_suite() -> str:
    words = ["cargo", "test", "--locked", "--test=conformance", "--no-run", "--message-format=json"]
    built = subprocess.run(words, cwd=TOP, check=True, stdout=subprocess.PIPE, text=True)
    messages = map(json.loads, built.stdout.splitlines())
    return next(str(it["executable"]) for it in messages if it.get("profile", {}).get("test"))


class Conformance(Case):
    suite: str

    @classmethod
    def setUpClass(cls) -> None:
        cls.suite = os.environ.get("CORDON_CONFORMANCE") or build_suite()

    def conforms(self, *options: str) -> None:
        shutil.copy(self.suite, self.folder / "suite")
        (archive,) = RELEASE.glob(f"*-{platform.machine()}-linux-static.tar.gz")
        self.call("tar", "-xf", archive, "-C", self.folder, "--strip-components=1")
        given = [f"--volume={self.folder}:/given:ro", "--env=CORDON_TEST_PROGRAMS=/given/bin"]
        said = self.contained("/given/suite --ignored a_real_container", [*given, *options])
        self.assertIn("1 passed", said)

    def test_podman_as_root(self) -> None:
        self.conforms("--env=CORDON_TEST_AS_ROOT=1")

    def test_podman_as_a_user(self) -> None:
        self.conforms(f"--user={USER}")

    def test_dockers_filter_as_root(self) -> None:
        self.conforms(docker_profile(), "--env=CORDON_TEST_AS_ROOT=1")

    def test_dockers_filter_as_a_user_of_a_restricted_pod(self) -> None:
        self.conforms(docker_profile(), f"--user={USER}", *RESTRICTED, "--tmpfs=/var/tmp:exec")
