"""The command line: parse, call, render. Only this package prints or exits."""


def main() -> None:
    # Every worker process imports the entry point again, so the parser is loaded only here.
    from ktool.cli.app import run

    run()
