"""The words to put before a command to run it in each sandbox, with its project writable."""

import json
from collections.abc import Sequence
from pathlib import Path

PEERS = ["bwrap", "codex", "srt"]

# Lets masks report where a deny reaches the workspace.
MASKS = '--settings={"cordon": {"reads": "masks"}}'

# These can hide the files that match a glob.
WITH_GLOBS = ["cordon", "srt"]


def prefix(
    runner: str,
    root: Path,
    project: Path,
    deny_read: str | None = None,
    host: str | None = None,
    caches: Sequence[Path] = (),
) -> list[str]:
    """`runner` is "bare", a peer, "cordon", or "cordon" and a level of `cordon.reads`.

    The peers may write in `caches` too. Cordon needs no such grant.
    """
    writable = [str(cache) for cache in caches]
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
            mounts += [word for cache in writable for word in ("--bind", cache, cache)]
            return ["bwrap", "--unshare-all", *mounts, "--bind", str(project), str(project), "--"]
        case ["codex"]:
            # The native binary, without the Node.js script that npm puts in front of it.
            found = modules.glob("@openai/codex-*/vendor/**/codex")
            binary = next(path for path in found if path.is_file())
            settings = ["sandbox_mode=workspace-write", "analytics.enabled=false"]
            settings.append(f"sandbox_workspace_write.writable_roots={json.dumps(writable)}")
            return [str(binary), "sandbox", *(f"--config={item}" for item in settings), "--"]
        case ["srt"]:
            file = root / f"srt-{len(denied)}-{len(hosts)}.json"
            files = {"denyRead": denied, "allowWrite": [".", "/tmp", *writable], "denyWrite": []}
            network: dict[str, list[str]] = {"allowedDomains": hosts, "deniedDomains": []}
            file.write_text(json.dumps({"filesystem": files, "network": network}))
            return [str(modules / ".bin/srt"), "--settings", str(file), "--"]
    raise ValueError(runner)
