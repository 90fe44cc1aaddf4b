"""Trains a small classifier in Paddle, fed by a pipeline."""

import paddle
from paddle import nn
from stripes import parse_options

from headrace import fn, pipeline_def, types
from headrace.plugin.paddle import DALIClassificationIterator, LastBatchPolicy

options = parse_options(__doc__)
paddle.seed(0)
on_gpu = paddle.device.get_device().startswith("gpu")


@pipeline_def(batch_size=32, seed=0)
def training(folder):
    jpegs, labels = fn.readers.file(file_root=folder, random_shuffle=True, name="Reader")
    x = fn.decoders.image_random_crop(jpegs, device="mixed" if on_gpu else "cpu")
    x = fn.resize(x, size=[32, 32])
    x = fn.crop_mirror_normalize(x, mean=128, std=64, mirror=fn.random.coin_flip())
    return x, fn.cast(labels.gpu() if on_gpu else labels, dtype=types.INT64)


batches = DALIClassificationIterator(
    training(options.folder), reader_name="Reader", last_batch_policy=LastBatchPolicy.DROP
)
model = nn.Sequential(
    nn.Conv2D(3, 16, 3, stride=2),
    nn.ReLU(),
    nn.Conv2D(16, 32, 3, stride=2),
    nn.ReLU(),
    nn.AdaptiveAvgPool2D(1),
    nn.Flatten(),
    nn.Linear(32, options.class_count),
)
optimizer = paddle.optimizer.Adam(0.01, parameters=model.parameters())

for epoch in range(options.epochs):
    total = 0
    for (batch,) in batches:
        loss = nn.functional.cross_entropy(model(batch["data"]), batch["label"])
        optimizer.clear_grad()
        loss.backward()
        optimizer.step()
        total += loss.detach()
    print(f"epoch {epoch}: loss {float(total) / len(batches):.3f}")
