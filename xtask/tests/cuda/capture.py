"""Saves the records that CUPTI makes of some known work, for the tests that run without a card.

`capture.py LIBCUPTI OUTPUT` needs only the driver. OUTPUT has a line for each of these:

    version N                  CUPTI's
    clock START END            CLOCK_BOOTTIME before and after the work
    call DOMAIN ID CORRELATION NAME
    text ADDRESS TEXT          a string that a record points to
    record HEX
"""

import ctypes as c
import sys
import time

PTX = b"""
.version 7.0
.target sm_75
.address_size 64
.visible .entry _Z4idlev() { ret; }
.visible .entry wait_1ms() {
    .reg .u64 start, now;
    .reg .pred early;
    mov.u64 start, %globaltimer;
again:
    mov.u64 now, %globaltimer;
    sub.u64 now, now, start;
    setp.lt.u64 early, now, 1000000;
    @early bra again;
    ret;
}
"""
COPY, FILL, CONTEXT, KERNEL, MEMORY = 1, 2, 9, 10, 49
DRIVER, KERNEL_NAME_OFFSET = 1, 104

cupti, cuda = c.CDLL(sys.argv[1]), c.CDLL("libcuda.so.1")
lines, texts, size = [], {}, c.c_size_t
buffers = []


class Call(c.Structure):
    _fields_ = [
        ("site", c.c_uint32),
        ("name", c.c_char_p),
        ("unused", c.c_uint64 * 6),
        ("correlation", c.c_uint32),
    ]


def call(library, name, *arguments):
    status = getattr(library, name)(*arguments)
    assert status == 0, f"{name} gave {status}"


def made(name, *arguments):
    handle = c.c_void_p()
    call(cuda, name, c.byref(handle), *arguments)
    return handle


@c.CFUNCTYPE(c.c_uint64)
def now():
    return time.clock_gettime_ns(time.CLOCK_BOOTTIME)


@c.CFUNCTYPE(None, c.c_void_p, c.c_uint32, c.c_uint32, c.POINTER(Call))
def called(_, domain, number, data):
    if data[0].site == 0:
        lines.append(
            f"call {domain} {number} {data[0].correlation} {data[0].name.decode()}"
        )


@c.CFUNCTYPE(None, c.POINTER(c.c_void_p), c.POINTER(size), c.POINTER(size))
def requested(address, length, most):
    buffers.append((c.c_uint64 * 8192)())
    address[0], length[0], most[0] = c.addressof(buffers[-1]), 65536, 0


@c.CFUNCTYPE(None, c.c_void_p, c.c_uint32, c.c_void_p, size, size)
def completed(_context, _stream, address, _length, used):
    record, starts = c.c_void_p(), []
    whole = c.c_void_p(address), size(used), c.byref(record)
    while cupti.cuptiActivityGetNextRecord(*whole) == 0:
        starts.append(record.value)
    for start, end in zip(starts, [*starts[1:], address + used]):
        if c.c_uint32.from_address(start).value == KERNEL:
            name = c.c_void_p.from_address(start + KERNEL_NAME_OFFSET).value
            texts[name] = c.string_at(name).decode()
        lines.append(f"record {c.string_at(start, end - start).hex()}")


def launch(kernel, grid, block, shared, stream):
    call(cuda, "cuLaunchKernel", kernel, *grid, *block, shared, stream, None, None)


call(cuda, "cuInit", 0)
call(cuda, "cuCtxSetCurrent", made("cuDevicePrimaryCtxRetain", 0))
module, stream = made("cuModuleLoadData", PTX), made("cuStreamCreate", 1)
idle = made("cuModuleGetFunction", module, b"_Z4idlev")
wait = made("cuModuleGetFunction", module, b"wait_1ms")
host, scratch = c.create_string_buffer(4096), made("cuMemAlloc_v2", size(4096))
call(cuda, "cuStreamBeginCapture_v2", stream, 0)
call(cuda, "cuMemsetD8Async", scratch, 1, size(96), stream)
launch(idle, (7, 1, 1), (64, 1, 1), 0, stream)
launch(wait, (1, 1, 1), (1, 1, 1), 0, stream)
graph = c.c_void_p()
call(cuda, "cuStreamEndCapture", stream, c.byref(graph))
graph = made("cuGraphInstantiateWithFlags", graph, c.c_uint64(0))

version, subscriber = c.c_uint32(), c.c_void_p()
call(cupti, "cuptiGetVersion", c.byref(version))
call(cupti, "cuptiSubscribe", c.byref(subscriber), called, None)
call(cupti, "cuptiActivityRegisterTimestampCallback", now)
call(cupti, "cuptiActivityRegisterCallbacks", requested, completed)
call(cupti, "cuptiActivityEnableAndDump", CONTEXT)
for kind in COPY, FILL, KERNEL, MEMORY:
    call(cupti, "cuptiActivityEnable", kind)
call(cupti, "cuptiEnableDomain", 1, subscriber, DRIVER)

start = now()
memory = made("cuMemAlloc_v2", size(1 << 20))
call(cuda, "cuMemcpyHtoD_v2", memory, host, size(4096))
call(cuda, "cuMemsetD8_v2", memory, 7, size(1000))
launch(idle, (2, 3, 4), (8, 4, 2), 512, None)
call(cuda, "cuMemcpyDtoD_v2", scratch, memory, size(2048))
call(cuda, "cuMemcpyDtoH_v2", host, memory, size(24))
launch(wait, (1, 1, 1), (32, 1, 1), 0, stream)
for _ in range(2):
    call(cuda, "cuGraphLaunch", graph, stream)
call(cuda, "cuCtxSynchronize")
call(cuda, "cuMemFree_v2", memory)
end = now()
call(cupti, "cuptiActivityFlushAll", 1)
call(cupti, "cuptiUnsubscribe", subscriber)
call(cupti, "cuptiFinalize")

with open(sys.argv[2], "w") as output:
    print(f"version {version.value}\nclock {start} {end}", file=output)
    output.writelines(f"text {address} {text}\n" for address, text in texts.items())
    output.writelines(f"{line}\n" for line in lines)
