"""A case's mock tools as MCP servers, for a real client."""

import re
from collections.abc import Iterable
from typing import Any

from evallib.suite.conditions import MockTool

MCP_NAME = re.compile(r"mcp__(.+?)__(.+)")


def served_name(name: str) -> str:
    """A client knows a server's tool only as mcp__SERVER__TOOL."""
    return name if MCP_NAME.fullmatch(name) else f"mcp__mock__{name}"


def servers(mocks: Iterable[MockTool]) -> dict[str, Any]:
    """By name. Each is a server of the `mcp` package, which runs in this process."""
    import claude_agent_sdk as sdk

    tools: dict[str, list[Any]] = {}
    for mock in mocks:

        async def answer(given: dict[str, Any], mock: MockTool = mock) -> dict[str, Any]:
            reply = mock.reply(given)
            return {"content": [{"type": "text", "text": reply.text}], "is_error": reply.error}

        [(server, name)] = MCP_NAME.findall(served_name(mock.name))
        tool = sdk.tool(name, mock.description, mock.input_schema)(answer)
        tools.setdefault(server, []).append(tool)
    return {name: sdk.create_sdk_mcp_server(name, tools=some) for name, some in tools.items()}
