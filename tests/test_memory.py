import gc

import pytest
from helpers import build, decoder_device

from headrace import _native, fn, pipeline_def
from headrace._batch import Batch
from headrace.auto_aug import rand_augment


def held():
    return sum(map(_native.bytes_held, _native.Memory))


@pytest.mark.parametrize("ending", ["close", "drop"])
def test_memory_is_flat_and_returned(photos, device, ending):
    def graph():
        # With a source, one batch is in flight, so the levels do not depend on timing.
        fn.external_source(lambda: [0] * 5, preserve=True)
        files, _ = fn.readers.file(file_root=photos, random_shuffle=True)
        x = fn.decoders.image_random_crop(files, device=decoder_device(device))
        # Sizes that vary, and are large enough to be pooled.
        return fn.resize(
            x, size=fn.random.uniform(range=[150, 200] if device == "cpu" else [8, 30], shape=2)
        )

    gc.collect()
    before = held()
    pipe = build(graph, batch_size=5)
    levels = []
    for _ in range(200 if device == "cpu" else 40):
        pipe.run()
        levels.append(held() - before)
    half = len(levels) // 2
    assert 0 < max(levels[half:]) <= 1.25 * max(levels[:half])
    if ending == "close":
        pipe.close()
    else:
        del pipe
    assert held() == before


def test_no_batch_waits_for_the_garbage_collector(photos):
    @pipeline_def(batch_size=4, enable_conditionals=True)
    def graph():
        x = fn.decoders.image(fn.readers.file(file_root=photos)[0])
        x = rand_augment.rand_augment(fn.resize(x, size=32), n=1, m=9)
        if fn.random.coin_flip():
            x = fn.gaussian_blur(fn.rotate(x, angle=9, keep_size=True), sigma=1)[::-1]
        return fn.normalize(fn.noise.gaussian(fn.hue(x, hue=9) * 0.5))

    def count_batches():
        return sum(type(thing) is Batch for thing in gc.get_objects())

    pipe = graph()
    gc.collect()
    before = count_batches()
    gc.disable()
    try:
        for _ in range(20):
            pipe.run()
        pipe.close()
        assert count_batches() - before < 20
    finally:
        gc.enable()
