"""The words to put before a command to run it in each sandbox, with its project writable."""

import json
from pathlib import Path

PEERS = ["bwrap", "codex", "srt"]

# These can hide the files that match a glob.
WITH_GLOBS = ["cordon", "srt"]


def prefix(
    runner: str, root: Path, project: Path, deny_read: str | None = None, host: str | None = None
) -> list[str]:
    """`runner` is "bare", a peer, "cordon", or "cordon" and a level of `cordon.reads`."""
    denied = [deny_read] if deny_read else []
    hosts = [host] if host else []
    modules = root / "peers/node_modules"
    match runner.split():
        case ["bare"]:
            return []
        case ["cordon", *level]:
            flags = [f"--settings={json.dumps({'cordon': {'reads': name}})}" for name in level]
            flags += [f"--allow-domain={host}" for host in hosts]
            return ["cordon", "run", *flags, *(f"--deny-read={glob}" for glob in denied), "--"]
        case ["bwrap"]:
            mounts = ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp"]
            return ["bwrap", "--unshare-all", *mounts, "--bind", str(project), str(project), "--"]
        case ["codex"]:
            # The native binary, without the Node.js script that npm puts in front of it.
            found = modules.glob("@openai/codex-*/vendor/**/codex")
            binary = next(path for path in found if path.is_file())
            settings = ["sandbox_mode=workspace-write", "analytics.enabled=false"]
            return [str(binary), "sandbox", *(f"--config={item}" for item in settings), "--"]
        case ["srt"]:
            file = root / f"srt-{len(denied)}-{len(hosts)}.json"
            files = {"denyRead": denied, "allowWrite": [".", "/tmp"], "denyWrite": []}
            network: dict[str, list[str]] = {"allowedDomains": hosts, "deniedDomains": []}
            file.write_text(json.dumps({"filesystem": files, "network": network}))
            return [str(modules / ".bin/srt"), "--settings", str(file), "--"]
    raise ValueError(runner)
