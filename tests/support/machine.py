"""A made-up GPU that runs small programs and writes their trace, for cases that no recording has.

Times are given in microseconds. Stream 7 is the legacy stream, 8 and 9 are blocking, and the rest are not.
"""

from collections import defaultdict
from contextlib import contextmanager, suppress

from nsys_tidy import schema
from support.exports import KERNEL, MEMCPY, Export, global_id

US = 1000
LEGACY, BLOCKING = 7, (8, 9)
PINNED_BYTES_PER_NS, PAGEABLE_BYTES_PER_NS = 20, 4


class Machine:
    def __init__(self, event_records=True, export=None, pid=1):
        self.export, self.event_records, self.pid, self.tid = export or Export(), event_records, pid, pid
        self.now, self.domains = 1000 * US, set()
        self.free, self.engines, self.events = defaultdict(int), defaultdict(int), {}
        self.queues, self.device_of = defaultdict(list), defaultdict(int)
        self.export.add(schema.NULL_STREAMS.table, processId=pid, contextId=1, deviceId=0, streamId=LEGACY)
        for stream in range(8, 20):
            flag = 1 if stream in BLOCKING else 2
            self.export.add(schema.STREAMS.table, processId=pid, streamId=stream, flag=flag, priority=0)

    @property
    def elapsed(self):
        return max(self.now, *self.free.values()) - 1000 * US

    def host(self, us):
        self.now += int(us * US)

    @contextmanager
    def range(self, name):
        start = self.now
        self.now += US
        yield
        self.now += US
        self.export.nvtx(name, start, self.now, (self.pid, self.tid))

    def line(self, location):
        self._mark(location, "lines", 1)

    def frames(self, *stack):
        """Outermost first, each as FILE:LINE:FUNCTION, with `@` before a library's."""
        self._mark("\n".join(stack), "frames", 3)

    def note(self, text):
        self._mark(text, "gapline", 2)

    def _mark(self, text, domain, number):
        if domain not in self.domains:
            self.domains.add(domain)
            self.export.nvtx(domain, 0, thread=(self.pid, self.tid), kind=schema.NVTX_DOMAIN, domain=number)
        self.export.nvtx(text, self.now, thread=(self.pid, self.tid), kind=34, domain=number)

    def _call(self, name, until):
        start, self.now = self.now, until + US
        return self.export.call(name, start, until, (self.pid, self.tid))

    def _names(self, table, correlation, stream, event=None):
        ids = {"contextId": 1, "streamId": stream, "correlationId": correlation, "globalPid": global_id(self.pid)}
        self.export.add(table.table, start=self.now - 2 * US, eventId=event, **ids)

    def _follow(self, stream, time=0):
        """When the stream has come this far. The legacy stream and the blocking ones wait for each other."""
        joined = BLOCKING if stream == LEGACY else (LEGACY,) if stream in BLOCKING else ()
        self.free[stream] = max(time, *(self.free[each] for each in (stream, *joined)))
        return self.free[stream]

    def _schedule(self, stream, launched, length, engine):
        ready = self._follow(stream)
        start = max(launched + 2 * US, max(ready, self.engines[engine] if engine else 0) + US)
        self.free[stream] = self.engines[engine] = start + int(length)
        self.queues[stream].append(self.free[stream])
        return start, self.free[stream]

    def launch(self, us, stream=LEGACY, fills=False, late_us=0, lost=False, name="k", blocks=1):
        queue = self.queues[stream]
        returned = max(self.now, queue[-1024] if len(queue) >= 1024 else 0) + 5 * US
        start, end = self._schedule(stream, returned + late_us * US, us * US, "cores" if fills else None)
        correlation = self._call("cudaLaunchKernel", returned)
        if not lost:
            self.export.kernel(
                start, end, correlation, name, pid=self.pid, stream=stream, device=self.device_of[stream]
            )
            self.export.rows[KERNEL][-1]["gridX"] = 10_000 if fills else blocks

    def all_reduce(self, us, stream=LEGACY, name="ncclDevKernel_AllReduce_Sum_f32_RING_LL"):
        """For a rank of `run_job`, as `yield from machine.all_reduce(...)`."""
        start, _ = self._schedule(stream, self.now + 5 * US, 0, None)
        correlation = self._call("cudaLaunchKernel", self.now + 5 * US)
        self.free[stream] = end = (yield start) + us * US
        self.export.kernel(start, end, correlation, name, pid=self.pid, stream=stream, device=self.device_of[stream])

    def copy(self, size, up, stream=LEGACY, pinned=True, at_once=False):
        length = US + size / (PINNED_BYTES_PER_NS if pinned else PAGEABLE_BYTES_PER_NS)
        start, end = self._schedule(stream, self.now + 5 * US, length, "up" if up else "down")
        correlation = self._call("cudaMemcpyAsync", self.now + 5 * US if pinned or at_once else end + 3 * US)
        kinds = (1, int(pinned), 2) if up else (2, 2, int(pinned))
        self.export.copy(start, end, correlation, *kinds, pid=self.pid, stream=stream)
        self.export.rows[MEMCPY][-1]["bytes"] = size

    def memset(self, us):
        start, end = self._schedule(LEGACY, self.now + 5 * US, us * US, None)
        correlation = self._call("cudaMemsetAsync", self.now + 5 * US)
        self.export.on_gpu(schema.MEMSETS.table, start, end, correlation, self.pid, bytes=8)

    def host_function(self, us, stream=LEGACY):
        self.free[stream] = self._follow(stream, self.now) + us * US
        self._call("cudaLaunchHostFunc", self.now + US)

    def record(self, event, stream):
        self.events[event] = self._follow(stream, self.now)
        correlation = self._call("cudaEventRecord", self.now + US)
        if self.event_records:
            self._names(schema.EVENT_RECORDS, correlation, stream, event)

    def stream_wait(self, stream, event):
        self._follow(stream, max(self.now, self.events.get(event, 0)))
        self._names(schema.WAITS, self._call("cudaStreamWaitEvent", self.now + US), stream, event)

    def _wait(self, name, done, extra_us=3):
        return self._call(name, max(self.now, done) + extra_us * US)

    def sync(self, stream=None, device=0):
        if stream is None:
            ends = (end for each, end in self.free.items() if self.device_of[each] == device)
            self._wait("cudaDeviceSynchronize", max(ends, default=0))
        else:
            streams = (stream, *BLOCKING) if stream == LEGACY else (stream,)
            self._names(schema.WAITS, self._wait("cudaStreamSynchronize", max(self.free[s] for s in streams)), stream)

    def sync_event(self, event):
        self._names(schema.WAITS, self._wait("cudaEventSynchronize", self.events.get(event, 0)), None, event)

    def malloc(self, us=60, name="cudaMalloc"):
        self._call(name, self.now + us * US)

    def free_memory(self):
        self._wait("cudaFree", max(self.free.values(), default=0), 50)


def run(program, *arguments, **settings):
    """The machine after a program, which ends with a wait."""
    machine = Machine(**settings)
    program(machine, *arguments)
    machine.sync()
    return machine


def run_job(program, ranks):
    """The machines of a job, with one GPU each and one trace. The program is a generator of a machine and its rank."""
    export = Export()
    machines = [Machine(export=export, pid=rank + 1) for rank in range(ranks)]
    for rank, machine in enumerate(machines):
        machine.device_of = defaultdict(lambda rank=rank: rank)
    running, last = [program(machine, rank) for rank, machine in enumerate(machines)], None
    while True:
        arrivals = []
        for rank in running:
            with suppress(StopIteration):
                arrivals.append(rank.send(last))
        if not arrivals:
            return machines
        last = max(arrivals)
