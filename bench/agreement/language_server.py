"""A minimal client of the Language Server Protocol, over a child's standard streams."""

import json
import subprocess
from pathlib import Path
from typing import Any


class LanguageServer:
    """Runs `command` with the workspace `root` until `close` is called."""

    def __init__(self, command: list[str], root: Path) -> None:
        self.process = subprocess.Popen(command, cwd=root, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self.process.stdin and self.process.stdout
        self.input, self.output = self.process.stdin, self.process.stdout
        self.last_id = 0
        self.request(
            "initialize",
            {
                "processId": None,
                "rootUri": root.as_uri(),
                "workspaceFolders": [{"uri": root.as_uri(), "name": root.name}],
                "capabilities": {"textDocument": {"documentSymbol": {"hierarchicalDocumentSymbolSupport": True}}},
            },
        )
        self.send({"method": "initialized", "params": {}})

    def send(self, message: dict[str, Any]) -> None:
        body = json.dumps({"jsonrpc": "2.0", **message}).encode()
        self.input.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        self.input.flush()

    def receive(self) -> Any:
        length = 0
        while header := self.output.readline().strip():
            if header.lower().startswith(b"content-length:"):
                length = int(header.partition(b":")[2])
        if length == 0:
            raise RuntimeError("The language server closed its output.")
        return json.loads(self.output.read(length))

    def request(self, method: str, params: dict[str, Any]) -> Any:
        """Returns the result of `method`, and responds to the server's own requests with empty settings."""
        self.last_id += 1
        self.send({"id": self.last_id, "method": method, "params": params})
        while True:
            message = self.receive()
            if "method" not in message:
                if "error" in message:
                    raise RuntimeError(f"{method} failed: {message['error']}")
                return message["result"]
            if "id" in message:
                is_configuration = message["method"] == "workspace/configuration"
                result: Any = [{} for _ in message["params"]["items"]] if is_configuration else None
                self.send({"id": message["id"], "result": result})

    def open_document(self, path: Path, language_id: str) -> None:
        text = path.read_text(encoding="utf-8-sig")
        document = {"uri": path.as_uri(), "languageId": language_id, "version": 1, "text": text}
        self.send({"method": "textDocument/didOpen", "params": {"textDocument": document}})

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
