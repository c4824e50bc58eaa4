"""Uses all of the Python module, on a child that does the marking."""

import subprocess
import sys
import warnings

import wavetap


@wavetap.range("outer é")
def step():
    with wavetap.range("inner\0"):
        wavetap.mark("here")


if sys.argv[1:] == ["child"]:
    step()
    print(flush=True)
    for _ in sys.stdin:
        step()
        wavetap.pause()
        step()
        wavetap.resume()
        step()
        print(flush=True)
    sys.exit()

pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
with subprocess.Popen([sys.executable, __file__, "child"], **pipes) as child:
    child.stdout.readline()
    with wavetap.attach(child.pid, "--marker-trace", folder="out") as attachment:
        child.stdin.write(b"\n")
        child.stdout.readline()
assert child.returncode == 0

warnings.simplefilter("ignore")
trace = attachment.trace
expected = ["outer é", "inner\\0", "here"] * 2
pandas = trace.pandas("ranges").sort_values("start_ns")
polars = trace.polars("ranges").sort("start_ns")
assert list(pandas["name"]) == list(polars["name"]) == expected, (pandas, polars)
assert list(pandas["end_ns"]) == list(polars["end_ns"])
assert set(pandas["pid"]) == {child.pid} and set(polars["rank"]) == {0}
assert len(trace.pandas()) == len(trace.polars()) == 0
assert trace.report()["processes"][0]["pid"] == child.pid
assert trace.query("SELECT pid FROM traces") == [{"pid": child.pid}]

for mistake, message in [
    (lambda: wavetap.open(__file__).polars(), "help: "),
    (lambda: wavetap.attach(1 << 23).__enter__(), "no such process"),
]:
    try:
        mistake()
        sys.exit("no error")
    except wavetap.Error as error:
        assert message in str(error), error
print("PASS")
