"""The present style, with lists of inputs, Compose, sinks, TFRecords and a stored pipeline."""

import sys

import numpy as np
import nvidia.dali as dali
import nvidia.dali.fn.readers
import nvidia.dali.tfrecord as tfrec
from nvidia.dali import fn, ops, types
from nvidia.dali.backend import TensorListCPU
from nvidia.dali.data_node import DataNode
from nvidia.dali.pipeline.experimental import pipeline_def
from report import report

report(dali.__version__, dali.Pipeline.current())


@pipeline_def(batch_size=3, num_threads=2, device_id=None, seed=3)
def views(root):
    files, labels = nvidia.dali.fn.readers.file(file_root=root)
    image = fn.experimental.decoders.image(files, seed=1)
    grey = fn.image_decoder(files, output_type=types.GRAY)
    image, grey = fn.crop([image, grey], crop=(20, 30), output_dtype=types.FLOAT)
    chain = ops.Compose([ops.Flip(horizontal=0), ops.Compose([ops.Cast(dtype=types.INT16)])])
    report(isinstance(image, DataNode), dali.Pipeline.current().max_batch_size)
    return image, fn.flip([grey]), chain(image, vertical=1), labels, fn.uniform(values=[3.0])


stored = dali.Pipeline.deserialize(views(sys.argv[1]).serialize(), device_id=None)
for output in stored.run():
    report(isinstance(output, TensorListCPU), output.as_array(), output.layout())

seen = []
pipe = dali.Pipeline(2, 1, None, prefetch_queue_depth=1)
with pipe:
    features = {"label": tfrec.FixedLenFeature([1], tfrec.int64, -1)}
    label = ops.TFRecordReader(sys.argv[2], sys.argv[3], features)()["label"]
    a, b = ops.ExternalSource(lambda: (np.zeros((2, 5)), np.ones((2, 5))), 2)()
    pipe.add_sink(ops.PythonFunction(lambda x: seen.append(x.item()) or x)(label))
    noise = ops.random.Normal()
    pipe.set_outputs(ops.PythonFunction(np.add, 1)(a, b), *noise([a, b]), noise(a))
total, first, twin, other = (output.as_array() for output in pipe.run())
report(total, seen[:2], np.array_equal(first, twin), np.array_equal(first, other))
report(pipe.output_dtype(), pipe.output_ndim())
