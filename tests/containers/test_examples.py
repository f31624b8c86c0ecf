"""The examples, the action and the template. No hosted service takes part: for GitHub and GitLab,
the steps that their runners would take are read from the files and run in a container."""

import json
import os
import re
import shlex
import shutil
from pathlib import Path
from typing import Any

import yaml
from runtime import IMAGE, RELEASE, REPOSITORY, TOP, USER, Case, docker_profile

EXAMPLES = TOP / "examples"
# Serves the release on the container's own loopback.
URL = "http://127.0.0.1:8000"
SERVE = f"""python3 -m http.server -b 127.0.0.1 -d /release 8000 2>/dev/null >&2 &
until curl -sfo /dev/null {URL}/SHA256SUMS; do sleep 0.1; done
"""
QUIET = "test:\n\techo tested > result\n"
PRYING = "test:\n\tcat ~/.ssh/id || true\n\techo tested > result\n"
REFUSED = 122


def load(path: Path) -> dict[str, Any]:
    return dict(yaml.safe_load(path.read_text()))


def exported(variables: dict[str, str]) -> str:
    return "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())


class Jobs(Case):
    def job(self, makefile: str, steps: str, status: int, *options: str) -> Path:
        """Runs `steps` in a checkout, and gives the folder that holds it and the home."""
        job = self.folder / f"job-{status}"
        for name, text in [("checkout/Makefile", makefile), ("home/.ssh/id", "SECRET")]:
            (job / name).parent.mkdir(parents=True)
            (job / name).write_text(text)
        if options:
            self.call("chown", "-R", USER, job)
        mounts = [f"--volume={job}:/job", f"--volume={TOP}:/action:ro", "--env=HOME=/job/home"]
        script = f"{SERVE}cd /job/checkout\n{REPOSITORY}{steps}"
        said = self.contained(script, [docker_profile(), *mounts, *options], status)
        self.assertNotIn("SECRET", said)
        self.assertEqual((job / "checkout/result").read_text(), "tested\n")
        return job

    def test_the_action_as_the_example_uses_it(self) -> None:
        action = load(TOP / "action.yml")
        given = load(EXAMPLES / "ci/github.yml")["jobs"]["test"]["steps"][1]["with"]
        self.assertLessEqual(given.keys(), action["inputs"].keys())
        inputs = {name: it["default"] for name, it in action["inputs"].items()}
        inputs |= given | {"release": URL}
        context = {f"inputs.{name}": value for name, value in inputs.items()}
        context["github.action_repository"] = ""
        files = ["OUTPUT", "STEP_SUMMARY", "ENV", "PATH"]
        steps = exported({f"GITHUB_{name}": f"/job/temp/{name}" for name in files})
        steps += exported({"GITHUB_ACTION_PATH": "/action", "RUNNER_TEMP": "/job/temp"})
        steps += f"mkdir /job/temp; (cd /job/temp; touch {' '.join(files)})\n"
        context["steps.install.outputs.label"] = "step=7"
        for step in action["runs"]["steps"]:
            filled = {name: context[value.strip("${ }")] for name, value in step["env"].items()}
            steps += f"({exported(filled)}{step['run']}) || status=$?\n"
        steps += "exit ${status-0}"
        for makefile, status in [(QUIET, 0), (PRYING, REFUSED)]:
            job = self.job(makefile, steps, status, f"--user={USER}")
            outputs = dict(re.findall("(.+)=/job/(.+)", (job / "temp/OUTPUT").read_text()))
            reports = [job / "temp/STEP_SUMMARY", job / outputs["sarif"], job / outputs["log"]]
            self.assertEqual([".ssh/id" in it.read_text() for it in reports], [status != 0] * 3)

    def test_the_template_as_the_example_extends_it(self) -> None:
        example = load(EXAMPLES / "ci/gitlab.yml")
        template = load(RELEASE / Path(example["include"][0]["remote"]).name)
        job = template[example["test"]["extends"]]
        variables = example["test"]["variables"] | {"CORDON_RELEASE": URL}
        steps = exported(variables | {"CI_PROJECT_DIR": "/job/checkout", "CI_JOB_ID": "7"})
        main = shlex.quote("\n".join(job["before_script"] + example["test"]["script"]))
        after = shlex.quote("\n".join(job["after_script"]))
        steps += (
            f"bash -eo pipefail -c {main} || status=$?\nbash -eo pipefail -c {after}\nexit $status"
        )
        for makefile, status in [(QUIET, 0), (PRYING, REFUSED)]:
            kept = self.job(makefile, steps, status) / "checkout" / job["artifacts"]["paths"][0]
            found = [".ssh/id" in report.read_text() for report in kept.iterdir()]
            self.assertEqual(found, [status != 0] * 3)

    def test_actionlint(self) -> None:
        # It reads an action's inputs and outputs only where a workflow uses it by its path.
        local = self.folder / ".github/workflows/example.yml"
        local.parent.mkdir(parents=True)
        local.write_text(re.sub("OWNER/cordon@.*", "./", (EXAMPLES / "ci/github.yml").read_text()))
        shutil.copy(TOP / "action.yml", self.folder)
        self.call("git", "init", "-q", self.folder)
        for workflow in [local, EXAMPLES / "ci/github.yml", *TOP.glob(".github/workflows/*")]:
            self.call("actionlint", workflow)


class Images(Case):
    def test_the_containerfile_and_its_pod(self) -> None:
        shutil.copytree(RELEASE, self.folder / "release", copy_function=os.link)
        pod = EXAMPLES / "container/pod.yaml"
        image = load(pod)["spec"]["containers"][0]["image"]
        build = ["podman", "build", "--network=none", f"--build-arg=BASE={IMAGE}", "-t", image]
        self.call(*build, "-f", EXAMPLES / "container/Containerfile", self.folder)
        self.addCleanup(self.call, "podman", "rmi", image)
        self.assertIn("landlock", self.call("podman", "run", "--rm", docker_profile(), image))

        self.call("podman", "kube", "play", "--network=none", pod)
        self.addCleanup(self.call, "podman", "kube", "down", pod)
        status = self.call("podman", "wait", "agent-agent")
        said = self.call("podman", "logs", "agent-agent")
        self.assertEqual((status, "built\n" in said), ("0\n", True), said)

    def test_the_devcontainer_and_its_feature(self) -> None:
        base = self.call("podman", "create", IMAGE, "true").strip()
        self.addCleanup(self.call, "podman", "rm", base)
        self.call("podman", "cp", RELEASE, f"{base}:/release")
        self.call("podman", "commit", "--quiet", base, "localhost/with-release")
        self.addCleanup(self.call, "podman", "rmi", "--force", "localhost/with-release")

        settings = json.loads((EXAMPLES / "container/devcontainer.json").read_text())
        settings |= {"image": "localhost/with-release", "runArgs": [docker_profile()]}
        settings["features"]["./cordon"]["release"] = "/release"
        shutil.copytree(TOP / "integrations/devcontainer", self.folder / ".devcontainer/cordon")
        (self.folder / ".devcontainer/devcontainer.json").write_text(json.dumps(settings))
        where = ["--docker-path=podman", f"--workspace-folder={self.folder}"]
        label = f"--filter=label=devcontainer.local_folder={self.folder}"
        self.addCleanup(self.call, "podman", "rm", "--force", "--time=0", label)
        self.call("devcontainer", "up", *where, f"--user-data-folder={self.folder}/data")
        script = "cordon run -c 'touch made ~/planted'; test -e made && test ! -e ~/planted"
        self.call("devcontainer", "exec", *where, "sh", "-c", script)
