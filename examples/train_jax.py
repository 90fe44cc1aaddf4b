"""Trains a small classifier in JAX, with each batch split over all devices."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from stripes import parse_options

from headrace import fn
from headrace.plugin.jax import data_iterator

options = parse_options(__doc__)
sharding = NamedSharding(Mesh(np.array(jax.devices()), ("batch",)), PartitionSpec("batch"))


@data_iterator(output_map=["images", "labels"], reader_name="Reader", sharding=sharding)
def training(folder, shard_id, num_shards):
    jpegs, labels = fn.readers.file(
        file_root=folder,
        random_shuffle=True,
        shard_id=shard_id,
        num_shards=num_shards,
        name="Reader",
    )
    x = fn.resize(fn.decoders.image_random_crop(jpegs, device="mixed"), size=[32, 32])
    return fn.crop_mirror_normalize(x, mean=128, std=64, mirror=fn.random.coin_flip()), labels


def loss_of(weights, images, labels):
    *kernels, last = weights
    for kernel in kernels:
        images = jax.nn.relu(jax.lax.conv(images, kernel, (2, 2), "VALID"))
    scores = jax.nn.log_softmax(images.mean(axis=(2, 3)) @ last)
    return -jnp.take_along_axis(scores, labels, axis=1).mean()


@jax.jit
def step(weights, batch):
    loss, gradients = jax.value_and_grad(loss_of)(weights, **batch)
    return loss, jax.tree.map(lambda weight, gradient: weight - 0.2 * gradient, weights, gradients)


rng = np.random.default_rng(0)
shapes = [(16, 3, 3, 3), (32, 16, 3, 3), (32, options.class_count)]
weights = [0.15 * rng.standard_normal(shape, np.float32) for shape in shapes]
batches = training(options.folder, batch_size=16 * jax.device_count(), seed=0)

for epoch in range(options.epochs):
    losses = []
    for batch in batches:
        loss, weights = step(weights, batch)
        losses.append(float(loss))
    print(f"epoch {epoch}: loss {np.mean(losses):.3f}")
