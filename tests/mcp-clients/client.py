"""Drives every tool through the Python SDK. Arguments: MODE REVISION SERVER..."""

import json
import re
import sys
from importlib.metadata import version
from pathlib import Path

import anyio
from jsonschema import Draft202012Validator
from mcp import Client, MCPError, StdioServerParameters


def is_alive(pid):
    """`pid` is as a command sees it, which can be in a PID namespace. A zombie has no working directory."""
    for directory in Path("/proc").glob("[0-9]*"):
        try:
            if (directory / "cwd").readlink() != Path.cwd():
                continue
            if re.search(rf"^NSpid:.*\t{pid}$", (directory / "status").read_text(), re.MULTILINE):
                return True
        except OSError:
            continue
    return False


async def eventually(look):
    with anyio.fail_after(60):
        while not (seen := look()):
            await anyio.sleep(0.01)
    return seen


async def pid_in(name):
    return await eventually(lambda: Path(name).exists() and Path(name).read_text().strip())


async def call_every_tool(client):
    tools = {tool.name: tool for tool in (await client.list_tools()).tools}
    calls = json.loads(Path(__file__).with_name("calls.json").read_text(encoding="utf-8"))
    assert set(tools) == {call["tool"] for call in calls}
    for call in calls:
        schema = tools[call["tool"]].input_schema
        Draft202012Validator.check_schema(schema)
        if not call["fails"]:
            Draft202012Validator(schema).validate(call["arguments"])
        result = await client.call_tool(call["tool"], call["arguments"])
        assert result.is_error == call["fails"] and call["has"] in result.content[0].text, (call, result)
    try:
        await client.call_tool("no_such_tool", {})
    except MCPError as error:
        assert error.code == -32602
    else:
        raise AssertionError("an unknown tool was no error")
    return len(tools)


async def cancel(client, tool, patience):
    async with anyio.create_task_group() as group:
        script = f"sh -c 'echo $$ > {tool}.pid; exec sleep 1000'"
        group.start_soon(client.call_tool, tool, {"command": script, patience: 1000})
        pid = await pid_in(f"{tool}.pid")
        assert not (await client.call_tool("stat_file", {"path": "."})).is_error and is_alive(pid)
        group.cancel_scope.cancel()
    await eventually(lambda: not is_alive(pid))


async def main(mode, revision, command, *arguments):
    async with Client(StdioServerParameters(command=command, args=list(arguments)), mode=mode) as client:
        assert client.protocol_version == revision, client.protocol_version
        count = await call_every_tool(client)
        await cancel(client, "command", "timeout_sec")
        await cancel(client, "session_run", "wait_sec")
        await client.call_tool("session_run", {"command": "sleep 1000 & echo $! > job.pid"})
        job = await pid_in("job.pid")
    await eventually(lambda: not is_alive(job))
    print(f"ok  Python SDK {version('mcp')}, {revision}: {count} tools, wrong arguments, cancelling, closing")


anyio.run(main, *sys.argv[1:])
