"""Times the Python API inside the measured interpreter.

api_calls.py FOLDER_OF_MEMO < calls.json
"""

import json
import sys
import time


def timed(function, *arguments, **keywords):
    started = time.perf_counter()
    function(*arguments, **keywords)
    return time.perf_counter() - started


def main():
    sys.path.insert(0, sys.argv[1])
    seconds = {"start": [timed(__import__, "memo")]}
    memo = sys.modules["memo"]
    memory = memo.Memory()
    for name, arguments in json.load(sys.stdin):
        seconds.setdefault(name, []).append(
            timed(getattr(memo, name), memory, **arguments)
        )
    print(json.dumps(seconds))


if __name__ == "__main__":
    main()
