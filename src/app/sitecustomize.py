"""Written by `kiwi-runtime launch`. Python imports it at every start.

When this Python was started to be Kiwi's runtime, it becomes kiwi-runtime instead.
"""
import os
import sys


def _become_the_runtime():
    command = getattr(sys, "orig_argv", [])
    # Python's own options, such as -u, may come first. What follows the module is in sys.argv.
    module_at = len(command) - len(sys.argv)
    if sys.argv[:1] != ["-m"] or module_at < 1 or command[module_at] != "kiwi_runtime.main":
        return
    environment = dict(os.environ)
    binary = environment.pop("KIWI_LAUNCH_BINARY", None)
    if binary is None:
        return
    environment.pop("PYTHONPATH", None)
    if "KIWI_LAUNCH_PYTHONPATH" in environment:
        environment["PYTHONPATH"] = environment.pop("KIWI_LAUNCH_PYTHONPATH")
    # The options of `launch` come last, so they override those of the terminal UI.
    options = []
    while "KIWI_LAUNCH_OPTION_%d" % len(options) in environment:
        options.append(environment.pop("KIWI_LAUNCH_OPTION_%d" % len(options)))
    try:
        # The terminal UI knows its runtime by this name.
        os.execve(binary, command[module_at:] + options, environment)
    except OSError as error:
        os.write(2, os.fsencode("kiwi-runtime: Cannot start %s: %s.\n" % (binary, error.strerror)))
        os._exit(1)


def _give_way():
    """Runs the sitecustomize that this one hides, if there is one."""
    here = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


_become_the_runtime()
_give_way()
