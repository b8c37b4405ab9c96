"""A case's mock tools as MCP servers, for a real client."""

import re
import socket
from collections.abc import Callable, Iterable
from typing import Any

from evallib.suite.conditions import MockTool

MCP_NAME = re.compile(r"mcp__(.+?)__(.+)")


def served_name(name: str) -> str:
    """A client knows a server's tool only as mcp__SERVER__TOOL."""
    return name if MCP_NAME.fullmatch(name) else f"mcp__mock__{name}"


def by_server(mocks: Iterable[MockTool]) -> dict[str, dict[str, MockTool]]:
    found: dict[str, dict[str, MockTool]] = {}
    for mock in mocks:
        [(server, name)] = MCP_NAME.findall(served_name(mock.name))
        found.setdefault(server, {})[name] = mock
    return found


def server(
    name: str, tools: dict[str, MockTool], on_listed: Callable[[], None] = lambda: None
) -> Any:
    from mcp import types
    from mcp.server import Server

    async def listed(*request: Any) -> Any:
        on_listed()
        offered = [
            types.Tool(name=own, description=mock.description, input_schema=mock.input_schema)
            for own, mock in tools.items()
        ]
        return types.ListToolsResult(tools=offered)

    async def called(context: Any, call: Any) -> Any:
        reply = tools[call.name].reply(call.arguments or {})
        text = types.TextContent(type="text", text=reply.text)
        return types.CallToolResult(content=[text], is_error=reply.error)

    return Server(name, on_list_tools=listed, on_call_tool=called)


def serve(
    name: str, tools: dict[str, MockTool], connection: socket.socket, on_listed: Callable[[], None]
) -> None:
    """As if over standard input and output, so that the replies stay outside the sandbox."""
    import anyio
    from mcp.server.stdio import stdio_server

    async def talk() -> None:
        ends = (anyio.wrap_file(connection.makefile(mode, encoding="utf-8")) for mode in ("r", "w"))
        async with stdio_server(*ends) as streams:
            own = server(name, tools, on_listed)
            await own.run(*streams, own.create_initialization_options())

    anyio.run(talk)
