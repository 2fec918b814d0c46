"""Watching real processes, and limiting what they may do."""

import contextlib
import os
import shutil
import subprocess
import time
from pathlib import Path

# Without these, root could read and write whatever the permissions say.
_POWERS = "-dac_override,-dac_read_search,-fowner"
UNPRIVILEGED = ["setpriv", f"--bounding-set={_POWERS}", f"--inh-caps={_POWERS}"] if os.geteuid() == 0 else []


def wait_until(condition, what="it", seconds=120, pause=0.05):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause)
    return result


def processes_of(store):
    """Those that have this store in their environment, as a command's workers all do."""
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        with contextlib.suppress(OSError):
            if f"KTOOL_CACHE_DIR={store}\0".encode() in path.read_bytes():
                found.append(int(path.parent.name))
    return found


def works(*command):
    return bool(shutil.which(command[0])) and not subprocess.run([*command, "true"], capture_output=True).returncode
