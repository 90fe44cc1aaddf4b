"""`iter_setup` under each way to run a pipeline. It reports how far ahead it is called."""

import itertools

import numpy as np
from nvidia.dali import ops, types
from nvidia.dali.pipeline import Pipeline
from report import report


class Fed(Pipeline):
    def __init__(self, length, depth, pipelined):
        super().__init__(2, 1, None, 7, pipelined, depth, pipelined)
        self.length, self.position, self.calls = length, 0, 0
        self.source = ops.ExternalSource()
        self.cast = ops.Cast(dtype=types.FLOAT)

    def define_graph(self):
        self.data, self.labels = self.source(), self.source(name="labels")
        return self.cast(self.data), self.labels

    def iter_setup(self):
        self.calls += 1
        if self.position == self.length:
            self.position = 0
            raise StopIteration
        self.position += 1
        self.feed_input(self.data, [np.full(3, self.calls, np.uint8)] * 2, layout="X")
        self.feed_input("labels", np.array([[self.position], [0]], np.int32))


def by_run(pipe):
    while True:
        try:
            yield pipe.run()
        except StopIteration:
            return


def by_schedule(pipe):
    pipe.schedule_run()
    while not pipe.empty():
        with pipe._check_api_type_scope(types.PipelineAPIType.SCHEDULED):
            outputs = pipe.share_outputs()
        yield outputs
        pipe.release_outputs()
        pipe.schedule_run()


settings = [(1, False), (2, False), (1, True), (2, True), (3, True)]
for way, length, (depth, pipelined) in itertools.product((by_run, by_schedule), (1, 4), settings):
    pipe = Fed(length, depth, pipelined)
    pipe.build()
    for _ in range(2):
        for data, labels in way(pipe):
            report(pipe.calls, data.as_array(), data.layout(), labels.as_array())
        report("end", pipe.calls, pipe.empty())
        pipe.reset()
