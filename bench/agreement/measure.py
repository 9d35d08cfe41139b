#!/usr/bin/env python3
"""Holds the analysis of a folder of real code against an independent parser.

Symbols are compared by file, line and name: with `ast` for Python, the TypeScript compiler for
JavaScript and TypeScript (found through NODE_PATH), javac for Java, shfmt for Bash, and
universal-ctags for the rest.
"""
import argparse
import ast
import json
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

EXTENSIONS = {
    "python": ".py .pyi",
    "javascript": ".js .jsx .mjs .cjs",
    "typescript": ".ts .tsx .mts .cts",
    "go": ".go",
    "rust": ".rs",
    "cpp": ".cpp .cc .cxx .hpp .h .hh .hxx .c",
    "ruby": ".rb .rake .gemspec",
    "java": ".java",
    "php": ".php .phtml",
    "bash": ".sh .bash .bats",
}

# The name that ctags has for a language, and those of its kinds that are symbols here.
CTAGS = {
    "go": ("Go", "func struct interface type talias methodSpec"),
    "rust": ("Rust", "function method struct enum interface typedef macro module"),
    "cpp": ("C++", "function prototype class struct union enum typedef namespace macro"),
    "ruby": ("Ruby", "method singletonMethod class module"),
    "php": ("PHP", "function class interface trait namespace"),
}


def ask(binary, corpus, requests):
    with tempfile.TemporaryDirectory() as home:
        command = [binary, "-C", corpus, "stdio", "--in-order", "--sandbox", "text"]
        lines = "".join(json.dumps({"request_id": str(n), **request}) + "\n" for n, request in enumerate(requests))
        output = subprocess.run(command, input=lines.encode(), capture_output=True, env={"HOME": home}, check=True)
    return [json.loads(line) for line in output.stdout.splitlines()]


def json_lines(command, corpus, files):
    output = subprocess.run(command, cwd=corpus, input="\n".join(files).encode(), stdout=subprocess.PIPE, check=True)
    return [json.loads(line) for line in output.stdout.splitlines()]


def by_ast(corpus, files):
    for file in files:
        for node in ast.walk(ast.parse((corpus / file).read_bytes())):
            if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
                yield file, node.lineno, node.name


def by_typescript(corpus, files):
    return map(tuple, json_lines(["node", Path(__file__).resolve().with_name("symbols.js")], corpus, files))


def by_javac(corpus, files):
    return map(tuple, json_lines(["java", Path(__file__).resolve().with_name("JavaOracle.java"), "symbols"], corpus, files))


def by_shfmt(corpus, files):
    for file in files:
        command = ["shfmt", "--to-json", "-ln", "bats" if file.endswith(".bats") else "bash"]
        output = subprocess.run(command, input=(corpus / file).read_bytes(), capture_output=True, check=False)
        nodes = []
        json.loads(output.stdout or "{}", object_hook=lambda node: nodes.append(node) or node)
        for node in nodes:
            if node.get("Type") == "FuncDecl":
                yield file, node["Name"]["Pos"]["Line"], node["Name"]["Value"]


def by_ctags(corpus, files, language, ours):
    name, kinds = CTAGS[language]
    command = ["ctags", f"--language-force={name}", f"--kinds-{name}=*", "--extras=-{anonymous}", "--fields=+nS",
               "--if0=yes", "--sort=no", "--output-format=json", "-f", "-", "-L", "-"]
    tags = [tag for tag in json_lines(command, corpus, files) if tag.get("kind") in kinds.split()]
    defined = {(tag["path"], tag["name"]) for tag in tags if tag["kind"] == "function"}
    for tag in tags:
        # What the analysis leaves out by design.
        is_constant = language == "cpp" and tag["kind"] == "macro" and "signature" not in tag
        symbol = tag["path"], tag["line"], tag["name"].replace(" ", "")
        is_forward = tag["kind"] == "prototype" and (tag["path"], tag["name"]) in defined and symbol not in ours
        is_import = language == "rust" and tag["kind"] == "module" and f"mod {tag['name']};" in tag["pattern"]
        if not (is_constant or is_forward or is_import):
            yield symbol


def comparable(symbols):
    """Tools differ in how they space `operator ==`."""
    return {(file, line, name.replace(" ", "")) for file, line, name in symbols}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("language", choices=EXTENSIONS)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--list", action="store_true", help="print each difference, and where each import leads")
    options = parser.parse_args()
    binary, language, corpus = options.binary.resolve(), options.language, options.corpus.resolve()

    [graph] = ask(binary, corpus, [{"type": "get_import_graph"}])
    files = [file for file in graph["imports"] if Path(file).suffix in EXTENSIONS[language].split()]
    answers = ask(binary, corpus, [{"type": "get_symbols", "path": file} for file in files])
    ours = comparable((file, symbol["line"], symbol["name"])
                      for file, answer in zip(files, answers) for symbol in answer["symbols"])
    if language in CTAGS:
        theirs = comparable(by_ctags(corpus, files, language, ours))
    else:
        parsers = {"python": by_ast, "java": by_javac, "bash": by_shfmt}
        theirs = comparable(parsers.get(language, by_typescript)(corpus, files))
    imports = [(file, entry) for file in files for entry in graph["imports"][file]]
    in_graph = {(file, entry["line"], entry["imported"], *entry["names"]) for file, entry in imports}
    in_files = {(file, entry["line"], entry["module"], *entry["names"])
                for file, answer in zip(files, answers) for entry in answer["imports"]}

    if options.list:
        for side, symbols in ("only-ours", ours - theirs), ("only-theirs", theirs - ours):
            for file, line, name in sorted(symbols):
                text = (corpus / file).read_text(errors="replace").split("\n")[line - 1].strip()
                print(f"{side} {file}:{line} {name} | {text[:120]}")
        for entry in sorted(in_graph ^ in_files):
            print("only-graph" if entry in in_graph else "only-file", *entry)
        for file, entry in imports:
            target = (entry["resolved_path"] or "").removeprefix(f"{corpus}/")
            print(f"{entry['kind']} {file}:{entry['line']} {entry['imported']} -> {target}")
    kinds = Counter(entry["kind"] for _, entry in imports)
    local = kinds["local"] + kinds["relative"] + kinds["unresolved"]
    print(f"{language}: {len(files)} files. {graph['message']}")
    print(f"symbols: {len(ours & theirs) / max(len(ours | theirs), 1):.2%} of {len(ours | theirs)} agree; "
          f"{len(ours - theirs)} only ours, {len(theirs - ours)} only theirs")
    print(f"imports: {kinds['local'] / max(local, 1):.2%} of {local} local ones resolve; {dict(kinds)}; "
          f"the graph and get_symbols differ in {len(in_graph ^ in_files)}")


if __name__ == "__main__":
    main()
