"""The command line: parse, call, render. Only this package prints or exits."""

import gc
import sys


def main() -> None:
    # What the imports make lasts to the end, so no collection need look at it, now or at exit.
    gc.disable()
    # Every worker process imports the entry point again, so the parser is loaded only here.
    from ktool.cli.app import make_app, run

    app = make_app(next(iter(sys.argv[1:]), None))
    gc.freeze()
    gc.enable()
    run(app)
