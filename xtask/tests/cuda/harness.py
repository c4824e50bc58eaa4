"""Starts the job and wavetap, and talks to them. Every wait is bounded."""

import json
import os
import queue
import signal
import subprocess
import sys
import threading
from pathlib import Path

HERE = Path(__file__).resolve().parent
RESULTS = HERE / "results"
LIMIT = 60


def say(*words):
    print(*words, flush=True)


def wavetap(*arguments):
    command = [HERE / "wavetap", *map(str, arguments)]
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=LIMIT, check=False
    )
    assert done.returncode == 0, f"{arguments}: {done.stderr}"
    return done.stdout


def report(trace):
    return json.loads(wavetap("report", "--json", trace))


def query(trace, sql, *options):
    return json.loads(wavetap("query", "-f", "json", *options, trace, sql))


class Child:
    def __init__(self, command, **options):
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            process_group=0,
            **options,
        )
        self.lines, self.log = queue.Queue(), []
        threading.Thread(target=self.read, daemon=True).start()

    def read(self):
        for line in self.process.stdout:
            self.heard(line)
        self.lines.put(None)

    def heard(self, line):
        self.log.append(line)
        self.lines.put(line)

    def next_line(self):
        line = self.lines.get(timeout=LIMIT)
        assert line is not None, (
            f"{self.process.args} ended:\n{''.join(self.log[-20:])}"
        )
        return line

    def kill(self):
        """Ends it and what it started, which are a process group of their own."""
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait(LIMIT)

    def wait(self):
        self.process.stdin.close()
        assert self.process.wait(LIMIT) == 0, "".join(self.log[-20:])


class Job(Child):
    """A running job.py. It must end well when its `with` does, unless it was killed."""

    def __init__(self, mode, *launcher):
        self.mode, self.steps = mode, threading.Semaphore(0)
        super().__init__([*launcher, sys.executable, HERE / "job.py", mode])
        self.pid = int(self.next_line())

    def __enter__(self):
        return self

    def __exit__(self, error, *_):
        try:
            if not error and self.process.returncode is None:
                self.wait()
            elif error and self.process.poll():
                say(f"the {self.mode} job ended with status {self.process.returncode}")
        finally:
            self.kill()

    def heard(self, line):
        if line == "step\n":
            self.steps.release()
        else:
            super().heard(line)

    def send(self, *command):
        print(json.dumps(command), file=self.process.stdin, flush=True)

    def ask(self, *command):
        self.send(*command)
        return json.loads(self.next_line())

    def await_steps(self, count):
        """Waits for that many further steps of a `spin`."""
        while self.steps.acquire(blocking=False):
            pass
        for _ in range(count):
            assert self.steps.acquire(timeout=LIMIT / 4), (
                f"the {self.mode} job has stopped"
            )

    def stop(self):
        """Ends a `spin`, and gives the number of steps so far."""
        steps = self.ask("run", 0)
        self.next_line()
        return steps


class Attachment(Child):
    def __init__(self, job, name, *options):
        self.trace = RESULTS / f"{name}.wavetap"
        self.trace.unlink(missing_ok=True)
        command = HERE / "wavetap", "attach", str(job.pid), "-d", RESULTS, "-o", name
        super().__init__([*command, *options], stderr=subprocess.STDOUT)
        while "Press Enter" not in self.next_line():
            pass

    def detach(self):
        self.wait()
        return self.trace

    def ended(self):
        assert self.process.wait(LIMIT) == 0, "".join(self.log)
        return self.trace
