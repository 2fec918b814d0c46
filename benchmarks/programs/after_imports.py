"""Print how many seconds a script takes once its modules are loaded: SCRIPT MODULE..."""

import importlib
import runpy
import sys
import time

for module in sys.argv[2:]:
    importlib.import_module(module)
started = time.perf_counter()
runpy.run_path(sys.argv[1], run_name="__main__")
print(time.perf_counter() - started)
