"""Runs commands for the harness, and reports each one's time and peak memory.

A child's `ru_maxrss` starts at its parent's, so the parent is this process, which is
smaller than a bare Python start, and not the harness, which holds the corpus.
"""

import marshal
import os
import sys
import time


def serve():
    while True:
        try:
            argv, env, cwd, streams = marshal.load(sys.stdin.buffer)
        except EOFError:
            return
        os.chdir(cwd)
        modes = (
            os.O_RDONLY,
            os.O_WRONLY | os.O_CREAT | os.O_TRUNC,
            os.O_WRONLY | os.O_CREAT | os.O_TRUNC,
        )
        handles = [os.open(path, mode, 0o600) for path, mode in zip(streams, modes)]
        actions = [
            (os.POSIX_SPAWN_DUP2, handle, number)
            for number, handle in enumerate(handles)
        ]
        started = time.perf_counter()
        _, status, usage = os.wait4(
            os.posix_spawn(argv[0], argv, env, file_actions=actions), 0
        )
        seconds = time.perf_counter() - started
        for handle in handles:
            os.close(handle)
        peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        marshal.dump(
            (seconds, peak, os.waitstatus_to_exitcode(status)), sys.stdout.buffer
        )
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    serve()
