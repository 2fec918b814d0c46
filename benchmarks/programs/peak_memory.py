"""Run Python, then write its peak resident bytes to a file: peak_memory.py FILE ARGUMENT...

Linux starts a child's peak at its parent's, so the parent has to be as small as this one.
"""

import os
import sys
from pathlib import Path

report, *arguments = sys.argv[1:]
child = os.posix_spawn(sys.executable, [sys.executable, *arguments], os.environ)
_, status, usage = os.wait4(child, 0)
Path(report).write_text(str(usage.ru_maxrss << 10))
sys.exit(os.waitstatus_to_exitcode(status))
