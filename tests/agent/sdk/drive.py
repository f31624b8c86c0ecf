"""Drives a session with the Agent SDK for Python, and prints what it saw as one JSON object."""

import asyncio
import json
import sys
from typing import Any

import claude_agent_sdk as sdk  # type: ignore

Json = dict[str, Any]
seen: Json = {"kinds": [], "asked": []}


async def guard(event: Json, _call: str | None, _context: object) -> Json:
    if "forbidden" not in event["tool_input"]["command"]:
        return {}
    return {"decision": "block", "reason": "the-hooks-reason"}


async def can_use_tool(name: str, _input: Json, _context: object) -> object:
    seen["asked"].append(name)
    return sdk.PermissionResultAllow()


async def add(numbers: Json) -> Json:
    return {"content": [{"type": "text", "text": f"the sum is {numbers['a'] + numbers['b']}"}]}


async def main() -> None:
    tool = sdk.tool("add", "Adds", {"a": int, "b": int})(add)
    options = sdk.ClaudeAgentOptions(
        cli_path=sys.argv[1],
        system_prompt="the-system-prompt",
        hooks={"PreToolUse": [sdk.HookMatcher(matcher="Bash", hooks=[guard])]},
        can_use_tool=can_use_tool,
        agents={"reviewer": sdk.AgentDefinition(description="the-reviewer", prompt="Review.")},
        mcp_servers={"sums": sdk.create_sdk_mcp_server("sums", tools=[tool])},
        output_format={"type": "json_schema", "schema": {"type": "object"}},
        include_partial_messages=True,
    )
    async with sdk.ClaudeSDKClient(options) as client:
        await client.set_model("claude-opus-4-6")
        await client.query("go")
        async for message in client.receive_response():
            seen["kinds"].append(type(message).__name__)
            seen["answer"] = getattr(message, "structured_output", None)
    print(json.dumps(seen))


asyncio.run(main())
