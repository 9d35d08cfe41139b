#!/usr/bin/env python3
"""Measures the precision and recall of `get_references` against a language server, by file and line.

The definitions are a seeded random sample of the server's own document symbols. Precision is the share of the
confirmed references that the server also lists. Recall is the share of the server's locations that the response
contains, confirmed or not, as a reference or as a related definition.
"""

import argparse
import json
import random
import re
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlparse

from language_server import LanguageServer

Location = tuple[str, int]


@dataclass
class Server:
    command: list[str]
    # The protocol's language identifier for each extension.
    language_ids: dict[str, str]
    # Matches a line that is a comment, where the server finds documentation links.
    comment_pattern: str


SERVERS = {
    "python": Server(["pyright-langserver", "--stdio"], {".py": "python", ".pyi": "python"}, r"\s*#"),
    "typescript": Server(
        ["tsc", "--lsp", "--stdio"],
        {".ts": "typescript", ".mts": "typescript", ".cts": "typescript", ".tsx": "typescriptreact"},
        r"\s*(/\*|\*|//)",
    ),
}

# By the protocol's `SymbolKind`.
TYPE_KINDS = {3: "namespace", 5: "class", 10: "enum", 11: "interface", 23: "class"}
FUNCTION_KINDS = {6: "method", 12: "function"}
VARIABLE_KINDS = {7: "field", 8: "field", 13: "variable", 14: "variable", 22: "field", 26: "type"}
# Constructors and Python's special methods are called without their names.
IDENTIFIER_PATTERN = re.compile(r"(?!constructor$|default$|__\w+__$)[#$\w]+")


@dataclass
class Definition:
    name: str
    kind: str
    file: str
    line: int
    references: list[Location]


def list_symbols(symbols: list[Any], is_in_function: bool = False) -> Iterator[Any]:
    """Yields the types and functions in `symbols`, and the variables and fields outside functions and initializers."""
    for symbol in symbols:
        is_type = symbol["kind"] in TYPE_KINDS
        is_selected = is_type or symbol["kind"] in FUNCTION_KINDS
        is_selected |= symbol["kind"] in VARIABLE_KINDS and not is_in_function
        if is_selected and IDENTIFIER_PATTERN.fullmatch(symbol["name"]):
            yield symbol
        yield from list_symbols(symbol.get("children") or [], not is_type)


def query_server(server: Server, root: Path, count: int, seed: int) -> list[Definition]:
    client = LanguageServer(server.command, root)
    tracked_files = subprocess.check_output(["git", "ls-files", "-z"], cwd=root, text=True).split("\0")
    lines: dict[str, list[str]] = {}
    population = []
    for file in tracked_files:
        path = root / file
        if path.suffix not in server.language_ids:
            continue
        lines[file] = path.read_text(encoding="utf-8-sig").split("\n")
        client.open_document(path, server.language_ids[path.suffix])
    for file in lines:
        symbols = client.request("textDocument/documentSymbol", {"textDocument": {"uri": (root / file).as_uri()}})
        population += [(file, symbol) for symbol in list_symbols(symbols or [])]
    random.Random(seed).shuffle(population)

    definitions: list[Definition] = []
    for file, symbol in population:
        position = symbol["selectionRange"]["start"]
        line_text = lines[file][position["line"]]
        # TypeScript lists imports, and quoted or unnamed members, as symbols.
        is_spelled = line_text[position["character"] :].startswith(symbol["name"])
        document = {"textDocument": {"uri": (root / file).as_uri()}, "position": position}
        if not is_spelled or not is_own_definition(client.request("textDocument/definition", document), root, file):
            continue
        references = set()
        for result in client.request("textDocument/references", document | {"context": {"includeDeclaration": True}}):
            other_file, line = to_relative_path(result["uri"], root), result["range"]["start"]["line"]
            if other_file in lines and not re.match(server.comment_pattern, lines[other_file][line]):
                references.add((other_file, line + 1))
        kind = (TYPE_KINDS | FUNCTION_KINDS | VARIABLE_KINDS)[symbol["kind"]]
        definitions.append(Definition(symbol["name"], kind, file, position["line"] + 1, sorted(references)))
        if len(definitions) == count:
            break
    client.close()
    return definitions


def query_javac(root: Path, count: int, seed: int) -> list[Definition]:
    """Compiles all Java files below `root` together, with the libraries in CLASSPATH, in place of a server."""
    files = sorted(str(path.relative_to(root)) for path in root.rglob("*.java") if path.name != "module-info.java")
    command = ["java", str(Path(__file__).resolve().with_name("JavaOracle.java")), "references", str(count), str(seed)]
    output = subprocess.check_output(command, cwd=root, input="\n".join(files), text=True)
    return [Definition(**json.loads(line)) for line in output.splitlines()]


def to_relative_path(uri: str, root: Path) -> str:
    return unquote(urlparse(uri).path).removeprefix(f"{root}/")


def is_own_definition(locations: list[Any] | None, root: Path, file: str) -> bool:
    return any(to_relative_path(location["uri"], root) == file for location in locations or [])


def query_runtime(binary: Path, root: Path, definitions: list[Definition]) -> list[Any]:
    requests = ""
    for index, definition in enumerate(definitions):
        fields = {"symbol": definition.name, "definition_file": definition.file, "definition_line": definition.line}
        requests += json.dumps({"type": "get_references", "request_id": str(index), **fields}) + "\n"
    with tempfile.TemporaryDirectory() as home:
        command = [str(binary), "-C", str(root), "stdio", "--in-order", "--sandbox", "text"]
        output = subprocess.run(command, input=requests.encode(), capture_output=True, env={"HOME": home}, check=True)
    return [json.loads(line) for line in output.stdout.splitlines()]


def compare(definition: Definition, response: Any, root: Path, lists_differences: bool) -> Counter[str]:
    def get_locations(entries: list[Any]) -> set[Location]:
        return {(entry["file"].removeprefix(f"{root}/"), entry["line"]) for entry in entries}

    references = response.get("references", [])
    own_line = {(definition.file, definition.line)}
    expected = {(file, line) for file, line in definition.references} - own_line
    confirmed = get_locations([entry for entry in references if not entry.get("unconfirmed")]) - own_line
    unconfirmed = get_locations(references) - confirmed - own_line
    declarations = [*response.get("related_definitions", []), *filter(None, [response.get("definition")])]
    missing = expected - confirmed - unconfirmed - get_locations(declarations)
    if lists_differences:
        subject = f"{definition.kind} {definition.name} {definition.file}:{definition.line}"
        if not response["success"]:
            print(f"failed  {subject}: {response['message']}")
        for label, locations in [
            ("wrong", confirmed - expected),
            ("missing", missing),
            ("noise", unconfirmed - expected),
        ]:
            for file, line in sorted(locations):
                text = (root / file).read_text(errors="replace").split("\n")[line - 1].strip()
                print(f"{label:7} {subject} <- {file}:{line}: {text[:120]}")
    return Counter(
        expected=len(expected),
        missing=len(missing),
        confirmed=len(confirmed),
        confirmed_correct=len(confirmed & expected),
        unconfirmed=len(unconfirmed),
        unconfirmed_correct=len(unconfirmed & expected),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("language")
    parser.add_argument("root", type=Path, help="a git checkout that the server treats as one project")
    parser.add_argument("--count", type=int, default=200, help="the number of definitions")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--oracle-file", type=Path, help="caches the server's results, one `Definition` per JSON line")
    parser.add_argument("--list", action="store_true", help="print each difference")
    arguments = parser.parse_args()
    root = arguments.root.resolve()

    if arguments.oracle_file and arguments.oracle_file.exists():
        definitions = [Definition(**json.loads(line)) for line in arguments.oracle_file.read_text().splitlines()]
    else:
        if arguments.language == "java":
            definitions = query_javac(root, arguments.count, arguments.seed)
        else:
            definitions = query_server(SERVERS[arguments.language], root, arguments.count, arguments.seed)
        if arguments.oracle_file:
            arguments.oracle_file.write_text("".join(json.dumps(asdict(entry)) + "\n" for entry in definitions))

    totals: Counter[str] = Counter()
    responses = query_runtime(arguments.binary.resolve(), root, definitions)
    for definition, response in zip(definitions, responses, strict=True):
        totals += compare(definition, response, root, arguments.list)
    print(
        f"{root.name}: {len(definitions)} definitions, {totals['expected']} references; "
        f"precision {totals['confirmed_correct'] / totals['confirmed']:.2%} of {totals['confirmed']} confirmed; "
        f"recall {1 - totals['missing'] / totals['expected']:.2%}; "
        f"{totals['unconfirmed']} unconfirmed, of which {totals['unconfirmed_correct']} are references"
    )


if __name__ == "__main__":
    main()
