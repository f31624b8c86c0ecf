"""Each package, installed into a clean root, runs the README's example as an ordinary user."""

import json
import shlex
import shutil

from runtime import RELEASE, REPOSITORY, TOP, Case, docker_profile

EXAMPLE = (TOP / "README.md").read_text().split("```sh\n")[1].split("```")[0]
INSTALL = "RELEASE=/release sh /release/install.sh"


class Packages(Case):
    def works(self, install: str, remove: str) -> None:
        use = f"mkdir project; cd project\n{REPOSITORY}{EXAMPLE}"
        use += "test ! -e result; test ! -e .git/hooks/pre-commit; command -v cordon-agent"
        script = f"""{install}
            test -s $(dirname $(command -v cordon))/../share/man/man1/cordon-run.1.gz
            useradd -m user; su - user -c {shlex.quote(f"set -e; {use}")}
            {remove}
            ! command -v cordon"""
        said = self.contained(script, [docker_profile()])
        self.assertIn("built\n", said)
        self.assertRegex(said, "deny.*hooks/pre-commit")

    def test_deb(self) -> None:
        self.works("dpkg -i /release/*_$(dpkg --print-architecture).deb", "dpkg --purge cordon")

    def test_rpm(self) -> None:
        # This root's libraries are not in rpm's database.
        self.works(
            "rpm -i --nodeps /release/*.$(uname -m).rpm; rpm -V --nodeps cordon", "rpm -e cordon"
        )

    def test_archive(self) -> None:
        self.works(INSTALL, "rm /usr/local/bin/cordon")

    def test_the_checksums_cover_every_file_and_a_changed_archive_is_not_installed(self) -> None:
        checked = self.contained("cd /release; sha256sum -c SHA256SUMS")
        self.assertEqual(checked.count(": OK"), len(list(RELEASE.iterdir())) - 1)
        for name in ["SHA256SUMS", "install.sh"]:
            shutil.copy(RELEASE / name, self.folder)
        for archive in RELEASE.glob("*.tar.gz"):
            (self.folder / archive.name).write_text("something else")
        script = "RELEASE=/changed sh /changed/install.sh"
        said = self.contained(script, [f"--volume={self.folder}:/changed"], status=1)
        self.assertIn("does not match its checksum", said)

    def test_the_sbom_has_the_linked_crates_and_no_tool_of_the_build(self) -> None:
        for archive in RELEASE.glob("*.tar.gz"):
            bill = json.loads(archive.with_name(archive.name[:-6] + "cdx.json").read_text())
            by_name = {component["name"]: component for component in bill["components"]}
            self.assertIn(
                by_name["rustls"]["hashes"][0]["content"], (TOP / "Cargo.lock").read_text()
            )
            self.assertFalse({"proptest", "serde_derive", "cc"} & by_name.keys())
            known = {component["bom-ref"] for component in bill["components"]}
            self.assertEqual({it for row in bill["dependencies"] for it in row["dependsOn"]}, known)
