"""Print how many seconds it takes to read a trace: read_trace.py FILE"""

import sys
import time
from pathlib import Path

from ktool.traces.reading import read_traces

started = time.perf_counter()
(trace,) = read_traces(Path(sys.argv[1]))
print(time.perf_counter() - started)
