# Sourced by `run` and `measure`. Installs the pinned packages, unless these pins are installed already.

[ $# -ge 1 ] && [ -f "$1" ] && [ -x "$1" ] || { echo "usage: $0 BINARY" >&2; exit 2; }
binary=$(realpath "$1")
shift
here=$(realpath "$(dirname "$0")")
installed=$(realpath "$here/../..")/target/mcp-clients
mkdir -p "$installed"
export PYTHONDONTWRITEBYTECODE=1

install_node_packages() {
  cmp -s "$here/package-lock.json" "$installed/npm.done" && return
  cp "$here/package.json" "$here/package-lock.json" "$installed"
  (cd "$installed" && npm ci --engine-strict --ignore-scripts --no-audit --no-fund --loglevel=error)
  cp "$here/package-lock.json" "$installed/npm.done"
}

install_python_packages() {
  cmp -s "$here/requirements.txt" "$installed/pip.done" && "$installed/venv/bin/python" -c '' && return
  python3 -m venv --clear "$installed/venv"
  "$installed/venv/bin/pip" install --quiet --disable-pip-version-check --no-deps -r "$here/requirements.txt"
  cp "$here/requirements.txt" "$installed/pip.done"
}
