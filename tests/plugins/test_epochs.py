"""An iterator's epoch holds every sample of its shard, whatever came before it."""

import itertools
import json
import warnings
from collections import Counter

import numpy as np
import pytest
from frameworks import need, plugin
from helpers import build, stored
from interrupts import at_every_place

import headrace.experimental.dynamic as ndd
from headrace import fn
from headrace.errors import ArgumentError, Error, HeadraceWarning
from headrace.plugin.pytorch import DALIGenericIterator, LastBatchPolicy, image_loader

FILL, DROP, PARTIAL = LastBatchPolicy
ORDERS = [
    {},
    {"stick_to_shard": True},
    {"random_shuffle": True},
    {"random_shuffle": True, "stick_to_shard": True},
    {"shuffle_after_epoch": True},
]


def numbers(size, **reader):
    return fn.readers.file(files=[__file__] * size, name="R", **reader)[1]


def pipeline(size=10, batch_size=4, checkpoint=None, seed=1, **reader):
    return build(
        lambda: numbers(size, **reader), batch_size=batch_size, checkpoint=checkpoint, seed=seed
    )


def iterator(pipe, policy=None, **arguments):
    arguments = arguments or {"reader_name": "R"}
    names = ["n", "other"][: pipe.num_outputs]
    return DALIGenericIterator(pipe, names, last_batch_policy=policy, **arguments)


def batches(loader, name="n"):
    return [batch[name].ravel().tolist() for (batch,) in loader]


def samples(loader):
    return [sample for batch in batches(loader) for sample in batch]


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("policy", [None, FILL, PARTIAL, DROP])
@pytest.mark.parametrize(("size", "shards", "batch_size"), [(10, 1, 4), (23, 3, 3), (13, 2, 6)])
def test_the_ranks_have_every_sample_in_every_epoch(order, policy, size, shards, batch_size):
    ranks = [
        iterator(pipeline(size, batch_size, seed=r, shard_id=r, num_shards=shards, **order), policy)
        for r in range(shards)
    ]
    length = size // shards // batch_size if policy is DROP else -(-size // (shards * batch_size))
    is_evaluation = policy is None and not any("shuffle" in name for name in order)
    for _ in range(5):
        assert [len(rank) for rank in ranks] == [length] * shards
        epochs = [batches(rank) for rank in ranks]
        assert [len(epoch) for epoch in epochs] == [length] * shards
        shares = [[n for batch in epoch for n in batch] for epoch in epochs]
        counts = Counter(itertools.chain(*shares))
        assert sum(len(set(share)) for share in shares) == len(counts), "no rank has another's"
        if policy is DROP:
            assert counts.total() == len(counts) == length * batch_size * shards
            continue
        assert set(counts) == set(range(size))
        if policy is PARTIAL:
            assert counts.total() == size
        elif is_evaluation:
            # Of 13 samples in batches of 6, one of two ranks has none left for its second batch.
            assert counts.total() == size + (size == 13)
            assert all(itertools.chain(*epochs))
        else:
            assert counts.total() == length * batch_size * shards
            assert max(counts.values()) == 2


@pytest.mark.parametrize("shuffle", [False, True])
def test_auto_serves_no_sample_over_and_over(monkeypatch, shuffle):
    counts = Counter()
    for rank in "01":
        monkeypatch.setenv("RANK", rank)
        monkeypatch.setenv("WORLD_SIZE", "2")
        counts.update(samples(iterator(pipeline(100, 48, shard_id="auto", random_shuffle=shuffle))))
    assert (len(counts), max(counts.values())) == (100, 1 + shuffle)


def test_an_evaluation_reports_its_true_size():
    loader = iterator(pipeline(100, 8))
    assert (loader.size, len(loader), len(samples(loader))) == (100, 13, 100)


@pytest.mark.parametrize("policy", [None, FILL, PARTIAL])
def test_a_size_that_is_the_readers_has_its_epochs(policy):
    loader = iterator(pipeline(), policy, size=10)
    expected = [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9, 0, 1] if policy is FILL else [8, 9]]
    assert [batches(loader) for _ in range(3)] == [expected] * 3
    assert loader.size == 10


def test_jax_fills_an_evaluation_only_if_its_shapes_are_fixed():
    need("jax")

    def last(kind, shards):
        pipes = [pipeline(shard_id=shard, num_shards=shards) for shard in range(shards)]
        return np.ravel(list(kind(pipes, ["n"], reader_name="R"))[-1]["n"]).tolist()

    assert last(plugin("jax").DALIGenericIterator, 1) == [8, 9]
    assert last(plugin("jax").DALIGenericIterator, 2) == [4, 0, 1, 2, 9, 5, 6, 7]
    peekable = plugin("jax.clu").DALIGenericPeekableIterator(pipeline(), ["n"], reader_name="R")
    assert np.ravel(list(itertools.islice(peekable, 3))[-1]["n"]).tolist() == [8, 9, 0, 1]
    assert peekable.is_nonpadding.tolist() == [True, True, False, False]


def test_readers_side_by_side_stay_in_step():
    def graph():
        order = {"random_shuffle": True, "seed": 5}
        other = fn.readers.file(files=[__file__] * 10, stick_to_shard=True, **order)[1]
        return numbers(10, **order), other

    loader = iterator(build(graph, batch_size=4))
    for (batch,) in itertools.chain(loader, loader, loader):
        assert batch["n"].tolist() == batch["other"].tolist()


@pytest.mark.parametrize("policy", [None, FILL])
def test_a_source_that_counts_along_with_a_reader_stays_in_step(policy):
    def graph():
        return numbers(10), fn.external_source(np.arange(10), batch=False, cycle=True)

    loader = iterator(build(graph, batch_size=4), policy)
    for _ in range(4):
        pairs = [p for (b,) in loader for p in zip(b["n"].ravel(), b["other"], strict=True)]
        assert len(pairs) == (12 if policy else 10)
        assert {(int(a), int(b)) for a, b in pairs} == {(n, n) for n in range(10)}


def test_a_source_beside_a_reader_on_changing_shards_is_refused():
    pipe = build(lambda: (numbers(10, num_shards=2), fn.external_source(np.ones)), batch_size=4)
    with pytest.raises(ArgumentError, match=r"(?s)out of step.*stick_to_shard=True"):
        iterator(pipe)


def up_to_ten(info):
    if info.idx_in_epoch >= 10:
        raise StopIteration
    return np.int32(info.idx_in_epoch)


@pytest.mark.parametrize("size", [-1, 10])
@pytest.mark.parametrize("policy", [None, FILL, DROP])
def test_a_sources_short_batch_is_left_out_only_by_drop(size, policy):
    pipe = build(lambda: fn.external_source(up_to_ten, batch=False), batch_size=4)
    loader = iterator(pipe, policy, size=size)
    assert [samples(loader) for _ in range(3)] == [list(range(8 if policy is DROP else 10))] * 3


@pytest.mark.parametrize("padded", [False, True])
def test_a_source_that_ends_with_a_reader_stays_in_step(padded):
    def graph():
        return numbers(10, pad_last_batch=padded), fn.external_source(up_to_ten, batch=False)

    loader = iterator(build(graph, batch_size=4))
    for name in ("n", "other", "n"):
        assert batches(loader, name) == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]


def test_a_source_that_shuffles_itself_resumes_between_epochs_or_after_a_reset():
    class Shuffling:
        def __iter__(self):
            self.left = list(np.random.permutation(12).reshape(3, 4))
            return self

        def __next__(self):
            if not self.left:
                iter(self)
                raise StopIteration
            return self.left.pop()

    def make(checkpoint=None):
        pipe = build(lambda: fn.external_source(Shuffling()), batch_size=4, checkpoint=checkpoint)
        return iterator(pipe, auto_reset=True)

    samples(loader := make())
    assert sorted(samples(make(loader.checkpoints()[0]))) == list(range(12))
    next(loader)
    resumed = make(loader.checkpoints()[0])
    with pytest.raises(Error, match="another order"):
        next(resumed)
    resumed.reset()
    assert sorted(samples(resumed)) == list(range(12))


def beside_a_source(**options):
    def graph():
        return numbers(50, random_shuffle=True), fn.external_source(lambda: np.zeros(4))

    return build(graph, batch_size=4, prefetch_queue_depth=2, **options)


@pytest.mark.parametrize("make", [lambda: pipeline(50, random_shuffle=True), beside_a_source])
@pytest.mark.parametrize("steps", [1, 12])
def test_a_pipeline_that_has_been_looked_at_gives_whole_epochs(make, steps):
    pipe = make()
    for _ in range(steps):
        pipe.run()
    loader = iterator(pipe, PARTIAL)
    assert [sorted(samples(loader)) for _ in range(3)] == [list(range(50))] * 3


def test_a_rank_that_has_looked_stays_in_line_with_the_others():
    pipes = [pipeline(shard_id=rank, num_shards=2) for rank in range(2)]
    pipes[0].run()
    assert [samples(iterator(pipe)) for pipe in pipes] == [[0, 1, 2, 3, 4], [5, 6, 7, 8, 9]]


def test_each_new_iterator_over_one_pipeline_has_the_next_epoch():
    pipe, reference = pipeline(50, random_shuffle=True), iterator(pipeline(50, random_shuffle=True))
    for _ in range(3):
        assert batches(itertools.islice(iterator(pipe), 2)) == batches(reference)[:2]


@pytest.mark.parametrize("make", [lambda: pipeline(50, random_shuffle=True), beside_a_source])
@pytest.mark.parametrize("policy", LastBatchPolicy)
@pytest.mark.parametrize("taken", [1, 11])
def test_a_reset_starts_the_next_epoch(make, policy, taken):
    loader, reference = iterator(make(), policy), iterator(make(), policy)
    batches(reference)
    for _ in range(taken):
        next(loader)
    loader.reset()
    loader.reset()
    assert [batches(loader) for _ in range(2)] == [batches(reference) for _ in range(2)]


@pytest.mark.parametrize("size", [-1, 6])
def test_a_reset_starts_a_source_again(size):
    def generate():
        yield from np.arange(6).reshape(3, 2)

    pipe = build(lambda: fn.external_source(generate, cycle="raise"), batch_size=2)
    loader = iterator(pipe, size=size)
    next(loader)
    loader.reset()
    assert [samples(loader) for _ in range(2)] == [list(range(6))] * 2


def test_a_reset_forgets_a_batch_that_was_peeked_at_only_in_mid_epoch():
    need("jax")
    loader = plugin("jax.clu").DALIGenericPeekableIterator(pipeline(), ["n"], reader_name="R")
    loader.peek()
    loader.reset()
    assert np.ravel(next(loader)["n"]).tolist() == [0, 1, 2, 3]
    loader.peek()
    loader.reset()
    assert np.ravel(next(loader)["n"]).tolist() == [0, 1, 2, 3]


def test_a_new_loop_goes_on_and_says_so_once():
    loader = iterator(pipeline())
    next(iter(loader))
    with pytest.warns(HeadraceWarning, match=r"has given 1 of its batches.*reset\(\)"):
        assert samples(loader) == [4, 5, 6, 7, 8, 9]
    next(iter(loader))
    with warnings.catch_warnings(action="error"):
        assert samples(loader) == [4, 5, 6, 7, 8, 9]


def over_two_shards(photos):
    pipes = [pipeline(23, shard_id=s, num_shards=2, random_shuffle=True) for s in range(2)]
    loader = DALIGenericIterator(pipes, ["n"], reader_name="R", auto_reset=True)
    return loader, lambda step: [part["n"].tolist() for part in step]


def of_images(photos):
    loader = image_loader(photos, 4, size=2, device="cpu", seed=1)
    return loader, lambda step: step[0].tolist()


@pytest.mark.parametrize("make", [over_two_shards, of_images])
def test_ctrl_c_at_any_moment_loses_no_batch(photos, make):
    (loader, values), (reference, _) = make(photos), make(photos)

    def check(ctrl_c):
        loop = iter(loader)
        got = [values(ctrl_c(loop.__next__)) for _ in range(len(loader))]
        assert got == list(map(values, reference))

    assert at_every_place(check, stride=5) > 300


def test_a_checkpoint_of_one_shard_resumes_with_a_smaller_batch():
    """That is the advice when memory runs out."""
    loader = iterator(pipeline(23, 4, random_shuffle=True), PARTIAL)
    seen = samples(itertools.islice(loader, 2))
    resumed = iterator(pipeline(23, 3, loader.checkpoints()[0], random_shuffle=True), PARTIAL)
    assert sorted(seen + samples(resumed)) == sorted(samples(resumed)) == list(range(23))


def test_unsharded_ranks_with_their_own_seeds_find_their_own_checkpoints(monkeypatch):
    def make(seed, checkpoint=None, batch_size=4, **reader):
        return pipeline(23, batch_size, checkpoint, seed, random_shuffle=True, **reader)

    def take(pipe):
        return pipe.run()[0].as_array().tolist()

    pipes = [make(seed) for seed in (7, 8)]
    saved = [(pipe.run(), pipe.checkpoint())[1] for pipe in pipes]
    expected = list(map(take, pipes))
    assert [take(make(seed, saved)) for seed in (7, 8)] == expected
    assert take(make(8, saved, batch_size=2)) == expected[1][:2]
    with pytest.raises(ArgumentError, match="nothing tells which is this rank's"):
        make(None, saved).build()
    with pytest.raises(ArgumentError, match="Each has different samples left"):
        make(7, saved, num_shards=2).build()
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert take(make(None, saved, num_shards=1)) == expected[1]


def test_iterators_of_version_1_finish_their_epoch_and_then_have_whole_ones(tmp_path, monkeypatch):
    """In that version, an epoch's last batch ran on into the next epoch."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a").write_text("a")
    for run in json.loads(stored("checkpoint_1_iterators")):

        def resume(checkpoints, run=run):
            pipes = [
                build(
                    lambda shard=shard: fn.readers.file(
                        files=["a"] * 23, name="R", shard_id=shard, num_shards=2, **run["order"]
                    )[1],
                    batch_size=5,
                    checkpoint=checkpoints[shard],
                )
                for shard in range(2)
            ]
            return [iterator(pipe, LastBatchPolicy[run["policy"]]) for pipe in pipes]

        ranks = resume(run["checkpoints"])
        again = resume([rank.checkpoints()[0] for rank in ranks])
        rests = [batches(rank) for rank in ranks]
        assert rests == [batches(rank) for rank in again]
        assert len(rests[0]) == len(rests[1]) > 0
        assert rests == run["rests"]
        for _ in range(3):
            assert {n for rank in ranks for n in samples(rank)} == set(range(23))


def looks_and_resets(pipe):
    next(loader := iterator(pipe))
    loader.reset()
    return loader


def looks_through_another_iterator(pipe):
    next(iterator(pipe))
    return iterator(pipe)


@pytest.mark.parametrize("order", [*ORDERS, {"buckets": [0, 1] * 18, "random_shuffle": True}])
@pytest.mark.parametrize("look", [looks_and_resets, looks_through_another_iterator])
def test_a_rank_that_alone_leaves_an_epoch_keeps_its_shard(look, order):
    pipes = [pipeline(36, 3, shard_id=rank, num_shards=3, **order) for rank in range(3)]
    loaders = [look(pipes[0]), *map(iterator, pipes[1:])]
    for _ in range(2):
        assert sorted(sample for each in loaders for sample in samples(each)) == list(range(36))


def looks_by_running(pipe):
    pipe.run()
    return iterator(pipe)


def restored(taken, ranks=2, **order):
    """Rank 0 of a job that goes on from the checkpoints of two ranks."""
    before = [iterator(pipeline(60, 3, shard_id=r, num_shards=2, **order)) for r in range(2)]
    for loader in before:
        batches(itertools.islice(loader, taken))
    saved = [loader.checkpoints()[0] for loader in before]
    return lambda: pipeline(60, 3, saved, shard_id=0, num_shards=ranks, **order)


@pytest.mark.parametrize("order", [*ORDERS[2::2], {"buckets": [0, 1] * 30, "random_shuffle": True}])
@pytest.mark.parametrize(("taken", "ranks"), [(1, 2), (7, 2), (4, 3)])
def test_one_rank_alone_may_look_at_a_batch_after_a_resume(order, taken, ranks):
    make = restored(taken, ranks, **order)
    reference = iterator(make())
    expected = [batches(reference) for _ in range(2)]
    for look in looks_and_resets, looks_through_another_iterator, looks_by_running:
        loader = look(make())
        assert [batches(loader) for _ in range(2)] == expected


def test_a_lone_rank_that_has_run_a_resumed_pipeline_repeats_nothing():
    make = restored(4, ranks=1, random_shuffle=True)
    assert batches(looks_by_running(make())) == batches(iterator(make()))


@pytest.mark.parametrize(("taken", "loops"), [(6, [0]), (6, [3]), (6, [1, 1]), (9, [1])])
def test_what_is_no_look_leaves_a_resumed_epoch(taken, loops):
    make = restored(taken, random_shuffle=True)
    loader, reference = iterator(make()), iterator(make())
    for count in loops:
        batches(itertools.islice(loader, count))
        loader.reset()
    batches(reference)
    assert batches(loader) == batches(reference)


def test_new_iterators_move_on_after_a_resume():
    pipe = restored(6, random_shuffle=True)()
    first, second, third = (batches(itertools.islice(iterator(pipe), 1)) for _ in range(3))
    assert first == second != third


def test_an_eager_reader_may_be_looked_at_after_a_resume():
    def make():
        return ndd.readers.File(files=[__file__] * 60, num_shards=2, random_shuffle=True, seed=1)

    def epoch(reader):
        return [np.asarray(ndd.as_tensor(labels)).tolist() for _, labels in reader.next_epoch(3)]

    first, looking, reference = make(), make(), make()
    list(itertools.islice(first.next_epoch(3), 4))
    for reader in looking, reference:
        reader.set_state(first.get_state())
    next(looking.next_epoch(3))
    assert [epoch(looking) for _ in range(2)] == [epoch(reference) for _ in range(2)]
