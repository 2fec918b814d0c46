"""A program on a real pseudo-terminal, and the screen that it draws."""

import contextlib
import time

import pexpect
import pyte
from conftest import heed_interrupts


class Terminal:
    def __init__(self, ktool, command, columns=100, **environment):
        variables = {**ktool.environment, "TERM": "xterm", "CI": None, "NO_COLOR": None, "COLUMNS": None, **environment}
        variables = {name: str(value) for name, value in variables.items() if value is not None}
        program, *arguments = map(str, command)
        self.child = pexpect.spawn(
            program,
            arguments,
            cwd=ktool.folder,
            env=variables,
            dimensions=(200, columns),
            encoding="utf-8",
            preexec_fn=heed_interrupts,
        )
        self.raw, self._screen = "", pyte.Screen(columns, 200)
        self._screen.write_process_input = self.child.send  # fish asks what the terminal can do
        self._stream = pyte.Stream(self._screen)

    @property
    def lines(self):
        return "\n".join(line.rstrip() for line in self._screen.display).strip("\n").splitlines()

    def wait_for(self, text):
        deadline = time.monotonic() + 60
        while not any(text in line for line in self._screen.display):
            assert time.monotonic() < deadline, f"{text!r} is not among {self.lines}"
            with contextlib.suppress(pexpect.TIMEOUT):
                self._take(self.child.read_nonblocking(65536, timeout=0.2))

    def finish(self, code=0):
        self.child.expect(pexpect.EOF, timeout=600)
        self._take(self.child.before)
        self.child.close()
        assert self.child.exitstatus == code, self.raw
        return self

    def _take(self, text):
        self.raw += text
        self._stream.feed(text)
