"""torch.profiler traces written from a few events. Times are in microseconds."""

import json
from itertools import count

import gapline


class Kineto:
    def __init__(self, rank=None, size=None, pid=1, first_id=1):
        self.events, self.header, self.pid, self._ids = [], {}, pid, count(first_id)
        if rank is not None:
            self.header["distributedInfo"] = {"rank": rank, "world_size": size}

    def add(self, category, name, start, end, tid=None, pid=None, **args):
        pid = self.pid if pid is None else pid
        where = {"pid": pid, "tid": pid if tid is None else tid}
        self.events.append({"ph": "X", "cat": category, "name": name, **where, "ts": start, "dur": end - start})
        self.events[-1]["args"] = args

    def call(self, name, start, end, **more):
        self.add("cuda_runtime", name, start, end, correlation=(correlation := next(self._ids)), **more)
        return correlation

    def launch(self, at, start, end, name="k", stream=7, **args):
        correlation = self.call("cudaLaunchKernel", at, at + 1)
        self.add("kernel", name, start, end, stream, 0, device=0, stream=stream, correlation=correlation, **args)

    def text(self):
        return json.dumps(self.header | {"traceEvents": self.events}, indent=1)

    def write(self, path):
        path.parent.mkdir(exist_ok=True)
        path.write_text(self.text())
        return path

    def read(self, folder):
        return gapline.read(self.write(folder / "made.json"))
