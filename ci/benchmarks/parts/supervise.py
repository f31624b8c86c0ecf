"""What `cordon supervise` adds to an agent's start and to each of its commands.

A model on loopback has each agent run `printf` twenty times. The start ends with the first request,
and a command is the median time from one request to the next. The targets are under 100 ms and
under 10 ms. A bare agent has the settings that its adapter would give it. `ci/agents --install`
brings the agents other than Claude Code.
"""

import json
import os
import shutil
import statistics
import subprocess
import threading
import time
from dataclasses import dataclass, field
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise
from pathlib import Path
from typing import ClassVar

from ..bench import Bench, Failed, table

KEY = "sk-ant-benchmark-0123456789"
Json = dict[str, object]


@dataclass
class Agent:
    argv: str
    variables: dict[str, str]
    # In the home directory.
    files: dict[str, str] = field(default_factory=dict)
    has_tools: bool = True


def agents(url: str) -> dict[str, Agent]:
    provider = {"npm": "@ai-sdk/openai-compatible", "models": {"m": {}}}
    options = {"options": {"baseURL": f"{url}/v1", "apiKey": KEY}}
    gemini = {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "privacy": {"usageStatisticsEnabled": False},
    }
    return {
        "Claude Code": Agent(
            "claude -p go --permission-mode=acceptEdits --allowedTools=Bash",
            {
                "ANTHROPIC_API_KEY": KEY,
                "ANTHROPIC_BASE_URL": url,
                "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            },
        ),
        "Codex": Agent(
            "codex exec go",
            {"OPENAI_API_KEY": KEY},
            {
                ".codex/config.toml": "model = 'gpt-5.5'\nmodel_provider = 'own'\n"
                "sandbox_mode = 'danger-full-access'\nfeatures.shell_snapshot = false\n"
                f"[model_providers.own]\nname = 'Own'\nbase_url = '{url}/v1'\n"
                "env_key = 'OPENAI_API_KEY'\n"
            },
        ),
        "Gemini CLI": Agent(
            "gemini -m gemini-2.5-pro --skip-trust --yolo -p go",
            {"GEMINI_API_KEY": KEY, "GOOGLE_GEMINI_BASE_URL": url},
            {".gemini/settings.json": json.dumps(gemini)},
        ),
        "OpenCode": Agent(
            "opencode run -m own/m go",
            {"OPENCODE_DISABLE_MODELS_FETCH": "1"},
            {
                ".config/opencode/opencode.json": json.dumps(
                    {"provider": {"own": provider | options}}
                )
            },
        ),
        "Aider": Agent(
            "aider --model gpt-4o --yes-always --no-gitignore --no-check-update --no-analytics"
            " --no-show-release-notes -m go",
            {
                "OPENAI_API_KEY": KEY,
                "OPENAI_API_BASE": f"{url}/v1",
                "LITELLM_LOCAL_MODEL_COST_MAP": "True",
            },
            {".aider/caches/model_prices_and_context_window.json": '{"none": {}}'},
            has_tools=False,
        ),
    }


class Model(BaseHTTPRequestHandler):
    """It is the agents' proxy too, and lets nothing through."""

    arrivals: ClassVar[list[float]] = []
    commands = 0
    last = b""
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        now, body = time.perf_counter(), self.rfile.read(int(self.headers["content-length"]))
        command = None
        if json.loads(body).get("tools") or not self.commands:
            self.arrivals.append(now)
            Model.last = body
            if len(self.arrivals) <= self.commands:
                command = f"printf ran-%s {len(self.arrivals)}"
        events = reply(self.path, f"call_{len(self.arrivals)}", command)
        stream = "".join(
            (f"event: {it['type']}\n" if "type" in it else "") + f"data: {json.dumps(it)}\n\n"
            for it in events
        ).encode()
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("content-length", str(len(stream)))
        self.end_headers()
        self.wfile.write(stream)

    def log_message(self, *_: object) -> None:
        pass


def reply(path: str, call: str, command: str | None) -> list[Json]:
    """Asks for `command`, or else ends the turn, in the API that `path` belongs to."""
    arguments = {"command": command, "description": "A command"}
    part: Json
    if "/messages" in path:
        part = {"type": "tool_use", "id": call, "name": "Bash", "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
        if not command:
            part, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "Done."}
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {"id": call, "role": "assistant", "content": [], "usage": usage, "model": "m"}
        stop = {"stop_reason": "tool_use" if command else "end_turn"}
        return [
            {"type": "message_start", "message": message},
            {"type": "content_block_start", "index": 0, "content_block": part},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": stop, "usage": usage},
            {"type": "message_stop"},
        ]
    if "/responses" in path:
        part = {"type": "function_call", "call_id": call, "name": "exec_command"}
        part["arguments"] = json.dumps({"cmd": command})
        if not command:
            text = [{"type": "output_text", "text": "Done."}]
            part = {"type": "message", "role": "assistant", "content": text}
        return [
            {"type": "response.output_item.done", "item": part},
            {"type": "response.completed", "response": {"id": call}},
        ]
    if "/chat/" in path:
        function = {"name": "bash", "arguments": json.dumps(arguments)}
        part = {"tool_calls": [{"index": 0, "id": call, "type": "function", "function": function}]}
        choice = {"index": 0, "delta": part if command else {"content": "Done."}}
        return [{"choices": [choice | {"finish_reason": "tool_calls" if command else "stop"}]}]
    part = {"functionCall": {"name": "run_shell_command", "args": arguments}}
    content = {"role": "model", "parts": [part if command else {"text": "Done."}]}
    return [{"candidates": [{"content": content, "finishReason": "STOP"}]}]


def run(bench: Bench) -> None:
    with ThreadingHTTPServer(("127.0.0.1", 0), Model) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        present = {n: it for n, it in agents(url).items() if shutil.which(it.argv.split()[0])}
        header = ["Agent", "Start, bare", "Added", "A command, bare", "Added"]
        table(header, ([name, *measure(bench, it, url)] for name, it in present.items()))
        server.shutdown()


def measure(bench: Bench, agent: Agent, url: str) -> list[str]:
    for name, text in agent.files.items():
        (Path.home() / name).parent.mkdir(parents=True, exist_ok=True)
        (Path.home() / name).write_text(text)
    project = bench.project(f"supervise-{agent.argv.split()[0]}", 10)
    environment = os.environ | agent.variables | {"HTTPS_PROXY": url, "NO_PROXY": "127.0.0.1"}
    Model.commands = max(2, bench.size(20)) if agent.has_tools else 0
    commands: dict[str, list[list[float]]] = {"bare": [], "cordon": []}

    def converse(name: str) -> float:
        argv = ["cordon", "supervise", "--"] * (name == "cordon") + agent.argv.split()
        Model.arrivals.clear()
        began = time.perf_counter()
        ended = subprocess.run(
            argv, cwd=project, env=environment, input=b"", capture_output=True, check=False
        )
        has_run = f"ran-{Model.commands}".encode() in Model.last or not agent.has_tools
        if ended.returncode != 0 or not Model.arrivals or not has_run:
            raise Failed(f"{argv} did not run its commands: {ended.stderr[-400:]!r}")
        commands[name].append([later - first for first, later in pairwise(Model.arrivals)])
        return Model.arrivals[0] - began

    cells = added(bench.medians({name: partial(converse, name) for name in commands}, runs=9))
    if not agent.has_tools:
        return [*cells, "", ""]
    each = {
        n: statistics.median(t for run in runs[1:] for t in run) for n, runs in commands.items()
    }
    return [*cells, *added(each)]


def added(seconds: dict[str, float]) -> list[str]:
    bare, more = seconds["bare"] * 1e3, (seconds["cordon"] - seconds["bare"]) * 1e3
    return [f"{bare:,.1f} ms", f"{more:+,.1f} ms"]
