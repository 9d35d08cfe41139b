"""Measures both servers in turns, through one minimal client. Arguments: INSTALLED NODE BINARY [FLAG...]

Requests are encoded before the clock starts, and responses are checked after it stops."""

import json
import os
import platform
import re
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

ROUNDS, REPEATS = 11, 9
TREE_FILES, READS = 1332, 200
# Row, unit, and how many times better ours means to be.
ROWS = [
    ("start, to the answer to initialize", "ms", 40),
    ("start, to the list of tools", "ms", 40),
    ("memory after the start", "MB", None),
    ("memory at its peak", "MB", 15),
    (f"{READS} small reads, sent together", "ms", 10),
    (f"{READS} small reads, one by one", "ms", None),
    (f"listing a tree of {TREE_FILES:,} files", "ms", 2),
    ("an edit", "ms", 2),
]


class Server:
    def __init__(self, command, home):
        self.last_id = 0
        environment = {"HOME": str(home), "PATH": os.environ["PATH"]}
        self.log = Path(home, "log")
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, env=environment, bufsize=0
            )

    def encode(self, method, params):
        self.last_id += 1
        return json.dumps({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params}).encode() + b"\n"

    def exchange(self, lot, answers):
        """A lot must fit a pipe's buffer, since nothing is read while it is written."""
        assert len(lot) < 65536
        self.process.stdin.write(lot)
        pieces = []
        while answers > 0:
            pieces.append(os.read(self.process.stdout.fileno(), 65536))
            assert pieces[-1], f"the server has ended: {self.log.read_text()[-500:]}"
            answers -= pieces[-1].count(b"\n")
        return b"".join(pieces)

    def time(self, calls, together=True):
        """Returns the milliseconds, and the results' texts in the order of the calls."""
        lines = [self.encode("tools/call", {"name": name, "arguments": arguments}) for name, arguments in calls]
        lots = [(b"".join(lines), len(lines))] if together else [(line, 1) for line in lines]
        started = time.perf_counter()
        output = [self.exchange(*lot) for lot in lots]
        elapsed = time.perf_counter() - started
        responses = sorted(map(json.loads, b"".join(output).splitlines()), key=lambda response: response["id"])
        assert len(responses) == len(calls) and not any(each["result"].get("isError") for each in responses), responses
        return elapsed * 1000, [response["result"]["content"][0]["text"] for response in responses]

    def megabytes(self, field):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(rf"{field}:\s+(\d+)", status)[1]) * 1024 / 1e6


class Ours:
    def read(path):
        return "read_file", {"path": path}

    def tree(path):
        return "list_dir", {"path": path, "recursive": True}

    def edit(path, old, new):
        return "replace_in_file", {"path": path, "old_text": old, "new_text": new}


class Reference:
    def read(path):
        return "read_text_file", {"path": path}

    def tree(path):
        return "directory_tree", {"path": path}

    def edit(path, old, new):
        return "edit_file", {"path": path, "edits": [{"oldText": old, "newText": new}]}


def source(number, functions):
    return "".join(f"def function_{number}_{index}(value):\n    return value + {index}\n\n" for index in range(functions))


def one_round(command, tools, work, home, files):
    """Yields each sample with the number of its row."""
    client = {"name": "measure", "version": "1"}
    started = time.perf_counter()
    server = Server(command, home)
    server.exchange(server.encode("initialize", {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client}), 1)
    yield 0, (time.perf_counter() - started) * 1000
    listed = server.exchange(b'{"jsonrpc":"2.0","method":"notifications/initialized"}\n' + server.encode("tools/list", {}), 1)
    yield 1, (time.perf_counter() - started) * 1000
    assert json.loads(listed)["result"]["tools"]
    yield 2, server.megabytes("VmRSS")

    for row, together in [(4, True), (5, False)]:
        for _ in range(REPEATS):
            elapsed, texts = server.time([tools.read(str(file)) for file in files[:READS]], together)
            assert all(f"function_{number}_19(" in text for number, text in enumerate(texts))
            yield row, elapsed
    for _ in range(REPEATS):
        elapsed, [text] = server.time([tools.tree(str(work / "tree"))])
        assert text.count(".py") == TREE_FILES
        yield 6, elapsed
    edited = work / "edited.py"
    edited.write_text(source(0, 100) + "version = 0\n")
    for version in range(3 * REPEATS):
        elapsed, [text] = server.time([tools.edit(str(edited), f"version = {version}\n", f"version = {version + 1}\n")])
        assert f"+version = {version + 1}" in text and edited.read_text().endswith(f"version = {version + 1}\n")
        yield 7, elapsed
    yield 3, server.megabytes("VmHWM")
    server.process.stdin.close()
    server.process.wait()


def main(installed, node, binary, *flags):
    package = Path(installed, "node_modules/@modelcontextprotocol/server-filesystem")
    with tempfile.TemporaryDirectory(dir=installed) as scratch:
        work, home = Path(scratch, "work"), Path(scratch, "home")
        home.mkdir()
        files = [work / f"tree/part_{number // 111}/module_{number // 12}/file_{number}.py" for number in range(TREE_FILES)]
        for number, file in enumerate(files):
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(source(number, 20))
        os.sync()
        commands = {Ours: [binary, "-C", work, "mcp", *flags], Reference: [node, package / "dist/index.js", work]}
        samples = defaultdict(list)
        for _ in range(ROUNDS):
            for tools, command in commands.items():
                for row, sample in one_round(command, tools, work, home, files):
                    samples[tools, row].append(sample)

    version = json.loads((package / "package.json").read_text())["version"]
    print(f"Medians over {ROUNDS} starts of each, in turns. Linux {platform.release()}, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}.")
    print("A read is of 1 kB. An edit is of 5 kB, and ours includes its checkpoint and a flush to the disk.\n")
    print(f"| | kiwi-runtime | server-filesystem {version} | ratio | goal |\n| --- | --- | --- | --- | --- |")
    for row, (label, unit, goal) in enumerate(ROWS):
        ours, theirs = (median(samples[tools, row]) for tools in commands)
        print(f"| {label} | {ours:.2f} {unit} | {theirs:.2f} {unit} | {theirs / ours:.1f}× | {f'{goal}×' if goal else ''} |")


main(*sys.argv[1:])
