"""Cuts a real ssh connection in the middle of a job, reconnects, and reads all of the job's output.

Usage: reattach.py BINARY. Starts its own sshd on loopback, with scratch keys and a scratch home.
"""

import asyncio
import contextlib
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client

LINE_COUNT = 300
TIMEOUT_SECONDS = 60
JOB = (
    f"for n in $(seq {LINE_COUNT}); do echo line-$n; "
    "if [ $n = 100 ]; then touch started; until [ -e proceed ]; do sleep 0.05; done; fi; done; "
    "touch finished; (exit 7)"
)


async def wait_until(predicate):
    async with asyncio.timeout(TIMEOUT_SECONDS):
        while not predicate():
            await asyncio.sleep(0.02)


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def run_sshd(root):
    for name in ("host_key", "user_key"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", root / name], check=True)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    settings = [
        f"ListenAddress 127.0.0.1:{port}",
        f"HostKey {root}/host_key",
        f"AuthorizedKeysFile {root}/user_key.pub",
        f"SetEnv HOME={root}/home",
        "PidFile none",
        "StrictModes no",
        "PasswordAuthentication no",
        "LogLevel ERROR",
    ]
    (root / "sshd_config").write_text("\n".join(settings) + "\n")
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    program = shutil.which("sshd", path=os.environ["PATH"] + ":/usr/sbin")
    assert program, "sshd is not installed: it is in Debian's openssh-server"
    process = subprocess.Popen([program, "-D", "-e", "-f", root / "sshd_config"], stderr=subprocess.DEVNULL)
    try:
        yield port
    finally:
        process.terminate()
        process.wait()


def connect_client(root, port, binary):
    """The client's settings are those of the README: no flag asks for a daemon."""
    ssh = ["ssh", "-T", "-F", "none", "-p", str(port), "-i", f"{root}/user_key"]
    for option in ("StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null", "BatchMode=yes", "LogLevel=ERROR"):
        ssh += ["-o", option]
    ssh += ["127.0.0.1", shlex.join([binary, "-C", f"{root}/work", "mcp"])]
    script = f'echo $$ > {shlex.quote(str(root))}/ssh.pid; exec "$@"'
    return Client(stdio_client(StdioServerParameters(command="sh", args=["-c", script, "sh", *ssh])))


def stop_daemon(root, binary):
    command = [binary, "-C", root / "work", "stop"]
    subprocess.run(command, env={"HOME": str(root / "home")}, stdout=subprocess.DEVNULL, check=True)


async def call_tool(client, name, **arguments):
    return (await client.call_tool(name, arguments)).content[0].text


async def check_reattach(root, port, binary, cut_signal):
    """SIGKILL closes the connection. SIGSTOP leaves it half-open, as a sleeping laptop does."""
    workspace = root / "work"
    for name in ("started", "proceed", "finished"):
        (workspace / name).unlink(missing_ok=True)
    async with connect_client(root, port, binary) as first:
        arguments = {"session_id": "migration", "command": JOB, "wait_sec": TIMEOUT_SECONDS}
        lost_call = asyncio.create_task(first.call_tool("session_run", arguments))
        await wait_until((workspace / "started").exists)
        ssh_pid = int((root / "ssh.pid").read_text())
        os.kill(ssh_pid, cut_signal)
        (workspace / "proceed").touch()
        await wait_until((workspace / "finished").exists)

        async with connect_client(root, port, binary) as second:
            assert "migration" in await call_tool(second, "session_list")
            output = await call_tool(second, "session_read", session_id="migration")
            await call_tool(second, "session_close", session_id="migration")
        assert re.findall(r"line-(\d+)", output) == [str(n + 1) for n in range(LINE_COUNT)], output
        assert "exit 7" in output, output
        if cut_signal == signal.SIGSTOP:
            os.kill(ssh_pid, signal.SIGKILL)
        await asyncio.gather(lost_call, return_exceptions=True)


async def main(binary):
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory)
        for name in ("home", "work"):
            (root / name).mkdir()
        with run_sshd(root) as port:
            await wait_until(lambda: is_listening(port))
            try:
                for cut_signal in (signal.SIGKILL, signal.SIGSTOP):
                    await check_reattach(root, port, binary, cut_signal)
            finally:
                stop_daemon(root, binary)
    print(f"ok  sshd: all {LINE_COUNT} lines and the exit status, after a closed and a half-open connection")


asyncio.run(main(os.path.abspath(sys.argv[1])))
