"""On PYTHONPATH, this gives the store the errors of a network file system.

TEST_FAULT is like `open:ESTALE:/winners/`: an audit event, the error that it raises, and a part of the path.
"""
import errno
import os
import sys

event, name, part = os.environ["TEST_FAULT"].split(":")
store, number = os.environ["KTOOL_CACHE_DIR"], getattr(errno, name)


def fail(what, arguments):
    if what == event and (not part or any(str(a).startswith(store) and part in str(a) for a in arguments)):
        raise OSError(number, os.strerror(number))


sys.addaudithook(fail)
