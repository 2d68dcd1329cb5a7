"""Imports the product once, and then forks a process for each `python -m` that it is asked for.

Standard input is a socket. A request brings four descriptors: the process's three standard
streams, and a pipe that is told its id and then its exit code. It ends once nobody reads its
standard output.
"""

import atexit
import gc
import json
import os
import pkgutil
import runpy
import select
import signal
import socket
import sys
import threading
from contextlib import suppress
from importlib import import_module

import cranker
from tests.support import forks

_RUN_AS_MAIN = ("cranker.__main__", "cranker.localnet.process", "cranker.rehearsal.svm.worker")
_MOST_REQUEST_BYTES = 2**17


def _serve():
    """Returns only in a forked process, with what it is to run."""
    with socket.socket(fileno=os.dup(0)) as requests:
        signal.signal(signal.SIGCHLD, _reap)
        news = select.poll()
        news.register(requests, select.POLLIN)
        news.register(sys.stdout, 0)
        while True:
            if sys.stdout.fileno() in dict(news.poll()):
                os._exit(0)
            request, descriptors, *_ = socket.recv_fds(requests, _MOST_REQUEST_BYTES, 4)
            if os.fork() == 0:
                break
            _close(descriptors)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    # Linux shares the CPU out by session, and each rehearsal worker has one to itself.
    os.setsid()
    *streams, status = descriptors
    if pid := os.fork():
        _close([0, 1, 2, *streams])
        _report(pid, status)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    _close(descriptors)
    return json.loads(request)


def _reap(*_):
    """Waiting for them keeps their CPU time on this process's account, for profiling."""
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _report(pid, status):
    try:
        os.write(status, b"%d\n" % pid)
        ends = select.poll()
        ends.register(os.pidfd_open(pid), select.POLLIN)
        ends.register(status, 0)
        if status in dict(ends.poll()):  # nobody listens any more: the tests were interrupted
            os.kill(pid, signal.SIGKILL)
        os.write(status, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    finally:
        os._exit(0)


def _close(descriptors):
    for descriptor in descriptors:
        os.close(descriptor)


def _run(module, arguments, environment, folder):
    os.chdir(folder)
    environment[forks.ADDRESS] = os.environ[forks.ADDRESS]
    os.environ.clear()
    os.environ.update(environment)
    sys.argv[1:] = arguments
    try:
        runpy.run_module(module, run_name="__main__", alter_sys=True)
    except SystemExit as end:
        if not isinstance(end.code, int | None):
            raise
        _exit(end.code or 0)


def _exit(code):
    """As the interpreter does, short of freeing every import, which outlasts most commands."""
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(code)


if __name__ == "__main__":
    for found in pkgutil.walk_packages(cranker.__path__, "cranker."):
        if found.name not in _RUN_AS_MAIN:
            import_module(found.name)
    cranker.rehearsal.workers.process.spawn_worker = forks.fork_worker
    assert threading.active_count() == 1, "an import started a thread, which a fork would lose"
    gc.freeze()
    _run(**_serve())
