"""Finds and mends the bug in `project` through the SDK alone. Each step takes its arguments from the results
before it, so this holds the results to what an agent needs of them. Arguments: SERVER..."""

import re
import shlex
import sys
from pathlib import Path

import anyio
from mcp import Client, StdioServerParameters


async def main(command, *arguments):
    async with Client(StdioServerParameters(command=command, args=list(arguments))) as client:

        async def use(tool, fails=False, **values):
            result = await client.call_tool(tool, values)
            assert result.is_error == fails, (tool, result)
            return result.content[0].text

        assert "test_cart.py" in await use("list_dir", recursive=True)
        run_tests = f"{shlex.quote(str(Path(sys.executable).resolve()))} -B -m unittest"
        report = await use("session_run", command=run_tests, fails=True)
        test_file, line = re.search(r'File "(.*)", line (\d+)', report).groups()

        failing_line = await use("read_file", path=test_file, start_line=int(line), num_lines=1)
        method = re.search(r"cart\.(\w+)\(", failing_line)[1]
        file, line = re.search(r"^(\S+):(\d+): ", await use("search_in_files", query=f"def {method}("), re.M).groups()
        calls = await use("get_call_graph", symbol=method, file_path=file, definition_line=int(line))
        callee, file, line = re.search(r"(\w+) -> (\S+):(\d+)", calls).groups()
        users = await use("get_references", symbol=callee, definition_file=file, definition_line=int(line))
        assert users.count("[call]") == 2, users
        condition = re.search(r"│ +(if .*)", await use("read_file", path=file, start_line=int(line)))[1]

        # A first attempt that makes things worse is taken back.
        await use("replace_in_file", path=file, old_text=condition, new_text=condition.replace(">", "<"))
        assert "failures=2" in await use("session_run", command=run_tests, fails=True)
        assert f"changed {file}" in await use("undo")

        diff = await use("replace_in_file", path=file, old_text=condition, new_text=condition.replace(">", ">="))
        assert "+    if quantity >= BULK_QUANTITY:" in diff, diff
        assert (await use("session_run", command=run_tests)).endswith("OK\n[exit 0]")
    print(f"ok  task: found the bug in {file}, took back a wrong fix, and the project's tests pass")


anyio.run(main, *sys.argv[1:])
