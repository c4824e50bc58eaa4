"""A parent that never touches the GPU, and starts one worker in each way that Python has."""

import ctypes
import multiprocessing
import os
import subprocess
import sys


def work(library, commands):
    """Runs the workload's `main` in this process, with `commands` as its input."""
    reader, writer = os.pipe()
    os.write(writer, commands.encode())
    os.close(writer)
    os.dup2(reader, 0)
    ctypes.CDLL(library).main(1, (ctypes.c_char_p * 2)(b"worker", None))


def main(library, what):
    if what == "abort":
        work(library, "launch 6\n")
        os.abort()
    elif what == "workers":
        for launches, method in enumerate(["fork", "spawn", "forkserver"], 1):
            context = multiprocessing.get_context(method)
            worker = context.Process(
                target=work, args=(library, f"launch {launches}\n")
            )
            worker.start()
            worker.join()
            assert worker.exitcode == 0
        subprocess.run([sys.executable, __file__, library, "launch 4\n"], check=True)
    else:
        work(library, what)


if __name__ == "__main__":
    main(*sys.argv[1:])
