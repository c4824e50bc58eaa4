"""Checks wavetap on a real NVIDIA GPU, against PyTorch. `check.py [NAME]...` runs some or all.

It uses the `wavetap` beside it, and leaves its traces in the folder `results` there.
"""

import ctypes
import json
import shutil
import signal
import statistics
import sys
import time
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from harness import HERE, RESULTS, Attachment, Job, query, report, say, wavetap

STEPS, ATTACHES, KILLS, LAUNCHES, ROUNDS = 20, 50, 3, 20_000, 5


def endurance():
    """Attaches again and again to a job in full flight, and compares its losses."""

    def one(mode):
        with Job(mode) as job, Job(mode) as untraced:
            job.send("spin")
            untraced.send("spin")
            kernels = 0
            for turn in range(ATTACHES + KILLS):
                options = [[], ["--kernel-trace"], ["--sys-trace"], ["--stacks"]]
                attachment = Attachment(job, f"{mode}-{turn}", *options[turn % 4])
                job.await_steps(3)
                if turn % 17 == 16:
                    attachment.kill()
                else:
                    kernels += whole(attachment.detach())
                    attachment.trace.unlink()
                # CUPTI is mostly gone by the next attach, and sometimes still there.
                job.await_steps(turn % 3 * 2)
            steps = [job.stop(), untraced.stop()]
            for each, done in zip([job, untraced], steps):
                each.ask("run", max(steps) - done)
            losses = job.ask("history")
            assert losses == untraced.ask("history"), "the losses differ"
            assert losses[-1] < losses[0], "the model learned nothing"
        say(
            f"{mode}: {ATTACHES} attaches and {KILLS} kills of wavetap, {kernels:,}",
            f"kernels, {len(losses):,} equal losses",
        )

    with ThreadPoolExecutor() as pool:
        list(pool.map(one, ["eager", "graphs", "recapture", "churn"]))


def whole(trace):
    """Gives the number of kernels in a trace that must lack nothing."""
    found = report(trace)
    assert not found["lost"] and not found["warnings"], found["lost"]
    assert found["kernels"], found["notes"]
    for kernel in found["kernels"]:
        assert not kernel["untimed"] and not kernel["unfinished"], kernel
    return sum(kernel["calls"] for kernel in found["kernels"])


def demangled(symbol):
    """By the C++ library, as torch.profiler does it."""
    demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    demangle.restype = ctypes.c_char_p
    return (demangle(symbol.encode(), None, None, None) or symbol.encode()).decode()


def agreement():
    """Compares kernels and copies with torch.profiler's, for the same number of steps."""
    for mode in "eager", "graphs":
        with Job(mode) as job:
            trace = traced(job, f"{mode}-agreement")
            job.ask("profile")
            job.ask("run", STEPS)
            job.ask("export", str(RESULTS / "torch.json"))
        events = json.loads((RESULTS / "torch.json").read_text())["traceEvents"]
        theirs = [event for event in events if event.get("cat") == "kernel"]
        names = Counter(event["name"] for event in theirs)
        ours = query(trace, "SELECT name, duration FROM kernels")
        symbols = query(trace, "SELECT name FROM kernels", "-M")
        same(Counter(demangled(row["name"]) for row in symbols), names)
        copies = [e for e in events if e.get("cat") in ("gpu_memcpy", "gpu_memset")]
        same(
            Counter(r["size"] for r in query(trace, "SELECT size FROM memory_copies")),
            Counter(event["args"]["bytes"] for event in copies),
        )
        total = sum(row["duration"] for row in ours) / 1e6
        ratio = total / (sum(event["dur"] for event in theirs) / 1e3)
        say(
            f"{mode}: {len(ours):,} kernels of {len(names)} names and {len(copies)}",
            f"copies and fills in both; {total:.2f} ms, {ratio:.4f} of torch.profiler's",
        )
        assert abs(ratio - 1) < 0.03
        same(Counter(row["name"] for row in ours), names)


def same(ours, theirs):
    ours, theirs = Counter(ours), Counter(theirs)
    assert ours == theirs, f"only ours: {ours - theirs}\nonly theirs: {theirs - ours}"


def traced(job, name, *options):
    attachment = Attachment(job, name, *options)
    job.ask("run", STEPS)
    whole(attachment.detach())
    return attachment.trace


def cost():
    """Times tiny launches and training steps in one process. torch.profiler, which stays, is last."""
    times, sizes = {}, {}
    with Job("eager") as job:

        def measure(case):
            each = [job.ask("launch", LAUNCHES) * 1e6, job.ask("run", STEPS) * 1e3]
            times.setdefault(case, []).append(each)

        job.ask("launch", LAUNCHES)
        for _ in range(ROUNDS):
            measure("untraced")
        for options in [[], ["--kernel-trace"], ["--stacks"]] * ROUNDS:
            attachment = Attachment(job, "cost", *options)
            measure(" ".join(["wavetap", *options]))
            whole(attachment.detach())
            job.ask("run", 1)
            if not options:
                measure("after wavetap")
        attachment = Attachment(job, "size")
        job.ask("launch", LAUNCHES)
        assert whole(attachment.detach()) == LAUNCHES
        sizes["wavetap"] = attachment.trace.stat().st_size
        job.ask("profile")
        job.ask("launch", LAUNCHES)
        job.ask("export", str(RESULTS / "torch.json"))
        sizes["torch.profiler"] = (RESULTS / "torch.json").stat().st_size
        job.ask("profile")
        for _ in range(ROUNDS):
            measure("torch.profiler")
        job.ask("export", None)
        for _ in range(ROUNDS):
            measure("after torch.profiler")

    median = {
        case: [statistics.median(column) for column in zip(*rounds)]
        for case, rounds in times.items()
    }
    for case, rounds in times.items():
        cells = [
            f"{middle:.2f} {unit} ({min(column):.2f} to {max(column):.2f}), {middle / base:.2f}x"
            for unit, column, middle, base in zip(
                ["us a launch", "ms a step"],
                zip(*rounds),
                median[case],
                median["untraced"],
            )
        ]
        say(f"{case:23}", "; ".join(cells))
    say("bytes a launch:", {case: size / LAUNCHES for case, size in sizes.items()})
    untraced = [launch for launch, _ in times["untraced"]]
    noise = max(max(untraced) - min(untraced), 0.03 * median["untraced"][0])
    assert median["wavetap"][0] < median["torch.profiler"][0]
    assert median["after wavetap"][0] <= median["untraced"][0] + noise
    assert sizes["wavetap"] * 20 < sizes["torch.profiler"]


def stacks():
    """Each phase's line must have the kernels and the time that its NVTX range has."""
    source = (HERE / "job.py").read_text().splitlines()
    with Job("eager") as eager, Job("graphs") as graphs:
        traces = [
            traced(job, f"{job.mode}-stacks", "--stacks") for job in (eager, graphs)
        ]

    def on_line(found, label):
        line = 1 + next(
            n for n, text in enumerate(source) if text.endswith(f"# line: {label}")
        )
        frames = {
            index
            for index, frame in enumerate(found["frames"])
            if (frame["file"] or "").endswith("job.py") and frame["line"] == line
        }
        stacks = [stack for stack in found["stacks"] if frames & set(stack["frames"])]
        work = [
            work
            for stack in stacks
            for work in stack["work"]
            if work["kind"] == "kernel"
        ]
        return sum(it["calls"] for it in work), sum(it["total_ns"] for it in work)

    found = report(traces[0])
    say(wavetap("report", traces[0]))
    total = sum(kernel["total_ns"] for kernel in found["kernels"])
    ranges = {it["name"]: (it["kernels"], it["kernel_ns"]) for it in found["ranges"]}
    lines = {
        label: on_line(found, label)
        for label in ["embed", "layers", "head", "loss", "backward", "optimizer"]
    }
    for label, (count, time_ns) in lines.items():
        say(
            f"{label}: {count / STEPS:g} kernels a step, {time_ns / total:.1%} of the time"
        )
        assert count > 0 and count % STEPS == 0
    forward = [lines[label] for label in ["embed", "layers", "head", "loss"]]
    assert lines["backward"] == ranges["backward"]
    assert tuple(map(sum, zip(*forward))) == ranges["forward"]
    assert lines["optimizer"] == ranges["optimizer"]
    assert sum(time_ns for _, time_ns in lines.values()) == total
    found = report(traces[1])
    assert on_line(found, "replay")[1] == sum(it["total_ns"] for it in found["kernels"])


def commands():
    """Runs the other commands and options."""
    with Job("eager") as job:
        attached = traced(job, "attached")
        count = whole(attached)
        say(wavetap("report", attached))
        say(wavetap("diff", attached, traced(job, "again"), "--top", "3"))
        formats = "csv", "json", "rocpd", "pftrace"
        wavetap("export", attached, "-f", *formats, "-d", RESULTS, "-o", "export")
        for name in "kernel_trace.csv", "results.json", "results.db":
            assert whole(RESULTS / f"export_{name}") == count, name
        wavetap("report", attached, "--html", RESULTS / "attached.html")

        renamed = report(
            traced(job, "renamed", "--range", "forward", "--kernel-rename")
        )
        forward = next(
            it for it in report(attached)["ranges"] if it["name"] == "forward"
        )
        same(
            {it["name"]: it["calls"] for it in renamed["kernels"]},
            {"forward": forward["kernels"]},
        )
        attachment = Attachment(job, "selected", "--selected-regions")
        for command in "run", "select", "run":
            job.ask(command, STEPS)
        assert whole(attachment.detach()) == count
        for option in (
            ["--scratch-memory-trace"],
            ["--probe", "blocks"],
            ["--pmc", "SQ_WAVES"],
        ):
            attachment = Attachment(job, "refused", "--kernel-trace", *option)
            job.ask("run", 1)
            notes = report(attachment.detach())["notes"]
            assert any(
                "a CUDA process has no" in n and option[0] in n for n in notes
            ), notes

        job.send("spin")
        screen = wavetap("top", job.pid, "-n", "2", "--interval", "500ms")
        say(screen)
        assert "busy" in screen and "cudaLaunchKernel" in screen
        attachment = Attachment(job, "flight", "--keep-last", "200ms")
        job.await_steps(60)
        attachment.process.send_signal(signal.SIGUSR1)
        job.await_steps(20)
        assert 0 < whole(attachment.detach()) < count // STEPS * 60
        assert report(RESULTS / "flight-snapshot-1.wavetap")["kernels"]
        job.stop()

        # The program's own profiler works when it starts under an attach, and then keeps CUPTI.
        attachment = Attachment(job, "rival")
        job.ask("run", STEPS)
        job.ask("profile")
        job.ask("run", STEPS)
        job.ask("export", str(RESULTS / "torch.json"))
        assert whole(attachment.detach()) == count
        events = json.loads((RESULTS / "torch.json").read_text())["traceEvents"]
        assert sum(event.get("cat") == "kernel" for event in events) == count
        notes = report(Attachment(job, "taken").detach())["notes"]
        assert any("another CUPTI client" in note for note in notes), notes


def endings():
    """Records a job from its start to its exit, and attaches to one that is then killed."""
    launcher = HERE / "wavetap", "record", "-d", RESULTS, "-o", "launched", "--"
    with Job("graphs", *launcher) as launched, Job("graphs") as job:
        launched.ask("run", STEPS)
        job.ask("run", STEPS)
        assert launched.ask("history") == job.ask("history")
        each_step = nodes(traced(job, "replays")) // STEPS
        job.send("spin")
        attachment = Attachment(job, "killed")
        job.await_steps(100)
        job.kill()
        found = report(attachment.ended())
        say(
            "after SIGKILL:",
            sum(it["calls"] for it in found["kernels"]),
            "kernels; lost",
            found["lost"],
        )
        assert found["kernels"] and not found["warnings"]
    trace = RESULTS / "launched.wavetap"
    whole(trace)
    say(wavetap("report", trace))
    assert nodes(trace) == each_step * (STEPS + 3)


def nodes(trace):
    """Counts the work of graphs. CUPTI may show a copy node as a kernel."""
    work = "SELECT stack_id FROM kernels UNION ALL SELECT stack_id FROM memory_copies"
    sql = f"SELECT count(*) AS n FROM ({work}) JOIN regions USING (stack_id)"
    return query(trace, f"{sql} WHERE name = 'cudaGraphLaunch'")[0]["n"]


CHECKS = {
    it.__name__: it for it in (agreement, cost, stacks, commands, endings, endurance)
}

if __name__ == "__main__":
    names = sys.argv[1:] or list(CHECKS)
    if not set(names) <= set(CHECKS):
        sys.exit(f"error: the checks are {', '.join(CHECKS)}")
    shutil.rmtree(RESULTS, ignore_errors=True)
    RESULTS.mkdir()
    with Job("eager") as job:
        say(job.ask("versions"))
    failed = []
    for name in names:
        say(f"== {name}")
        start = time.monotonic()
        try:
            CHECKS[name]()
        except Exception:  # noqa: BLE001 - the other checks are still worth running
            traceback.print_exc()
            failed.append(name)
        say(f"({time.monotonic() - start:.0f} s)")
    sys.exit(f"failed: {', '.join(failed)}" if failed else say("all checks passed"))
