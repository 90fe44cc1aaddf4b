"""Resuming the DataLoader."""

import io
import itertools
import json
import os
import random

import pytest
from torch_datasets import (
    COUNT,
    Files,
    Stream,
    assert_same,
    augmenting,
    folder,
    labels_of,
    seed_all,
    torch,
    with_draws,
    write_folder,
)

from headrace.errors import ArgumentError, HeadraceWarning
from headrace.plugin.pytorch import DataLoader

data = torch.utils.data
pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("folder"))


def saved(state):
    torch.save(json.loads(json.dumps(state)), file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def noisy(samples):
    images, labels = data.default_collate(samples)
    return images + random.random(), labels


def make_loader(root, name, **keywords):
    kind, _, workers = name.partition("-")
    if kind in ("known", "collate"):
        dataset = folder(root, augmenting())
        keywords |= {"collate_fn": noisy} if kind == "collate" else {}
    else:
        dataset = (Stream if kind == "stream" else Files)(root, with_draws, augmenting())
    keywords |= {"num_workers": 2 * bool(workers), "persistent_workers": workers == "persistent"}
    return DataLoader(dataset, 3, kind != "stream", **keywords)


@pytest.mark.parametrize(
    ("name", "stops"),
    [
        ("known", range(11)),
        ("known-persistent", range(11)),
        ("collate", [2]),
        ("own-workers", [13]),
        ("own-persistent", [5, 6]),
        ("stream-persistent", [4, 6]),
    ],
)
def test_a_state_resumes_exactly_and_so_do_later_epochs(root, name, stops):
    """Each epoch has five states: before its first batch, and after each."""
    loader = make_loader(root, name, generator=torch.Generator().manual_seed(1))
    states, batches = [], []
    for _ in range(3):
        states.append((saved(loader.state_dict()), len(batches)))
        for batch in loader:
            batches.append(batch)
            states.append((saved(loader.state_dict()), len(batches)))
    for stop in stops:
        state, done = states[stop]
        resumed = make_loader(root, name, generator=torch.Generator())
        resumed.load_state_dict(state)
        assert saved(resumed.state_dict()) == state
        assert_same([b for _ in range(3 - done // 4) for b in resumed], batches[done:])


@pytest.mark.parametrize("before_first", [False, True])
def test_an_epoch_from_the_global_generator_resumes_and_leaves_that_alone(root, before_first):
    loop = iter(loader := make_loader(root, "known"))
    if not before_first:
        torch.rand(5)
        next(loop)
    state, rest = loader.state_dict(), list(loop)
    for _ in range(2):  # and again from the state of a resumed loader
        seed_all(9)
        expected = torch.get_rng_state()
        loader.load_state_dict(state)
        assert_same(next(loop := iter(loader)), rest.pop(0))
        state = loader.state_dict()
        assert_same(list(loop), rest)
        assert torch.equal(torch.get_rng_state(), expected)


def test_the_samplers_epoch_is_restored_unless_the_program_chooses_another(root):
    def make():
        return DataLoader(folder(root), 2, sampler=data.DistributedSampler(range(COUNT), 2, 0))

    (loader := make()).sampler.set_epoch(4)
    next(loop := iter(loader))
    state, rest = loader.state_dict(), labels_of(loop)
    for epoch in (None, 4, 5):
        (resumed := make()).load_state_dict(state)
        if epoch:
            resumed.sampler.set_epoch(epoch)
        loader.sampler.set_epoch(5)
        assert labels_of(resumed) == (labels_of(loader) if epoch == 5 else rest)


def test_an_epoch_that_was_chosen_before_loading_follows_a_finished_one(root):
    loader = DataLoader(folder(root), 6, sampler=data.DistributedSampler(range(COUNT), 2, 0))
    next(iter(loader))
    state = loader.state_dict()
    loader.sampler.set_epoch(1)
    expected = labels_of(loader)
    loader.load_state_dict(state)
    assert labels_of(loader) == expected


class UnrepeatableSampler:
    turns = 0

    def __len__(self):
        return COUNT

    def __iter__(self):
        UnrepeatableSampler.turns += 1
        return iter(torch.arange(COUNT).roll(self.turns).tolist())


class UnrepeatableStream(Stream, UnrepeatableSampler):
    def __iter__(self):
        return map(self.files.__getitem__, UnrepeatableSampler.__iter__(self))


def state_after(loader, batches):
    """As Lightning does, it asks for no batch beyond the last."""
    list(itertools.islice(loader, batches))
    return saved(loader.state_dict())


def resumed_from(state, loader):
    loader.load_state_dict(state)
    return loader


@pytest.mark.parametrize("is_stream", [False, True])
def test_an_order_that_cannot_be_repeated(root, is_stream):
    def make(**keywords):
        if is_stream:
            return DataLoader(UnrepeatableStream(root), 4, **keywords)
        return DataLoader(folder(root), 4, sampler=UnrepeatableSampler(), **keywords)

    refusing = resumed_from(state := state_after(make(), 1), make())
    for _ in range(2):
        with pytest.raises(ArgumentError, match=r"(?s)does not give the.*exact_resume=False"):
            next(iter(refusing))
    assert saved(refusing.state_dict()) == state
    # Ranks that have loaded another's state cannot notice, so the number of batches must stay.
    with pytest.warns(HeadraceWarning, match="may come twice"):
        assert len(labels_of(resumed_from(state, make(exact_resume=False)))) == COUNT - 4
    assert sorted(labels_of(resumed_from(state_after(make(), 3), make()))) == list(range(COUNT))


def test_an_order_that_cannot_be_repeated_may_be_left_for_another_epoch(root):
    class WithEpochs(UnrepeatableSampler):
        epoch = 0

        def set_epoch(self, epoch):
            self.epoch = epoch

    loader = DataLoader(folder(root), 4, sampler=WithEpochs())
    resumed_from(state_after(loader, 1), loader).sampler.set_epoch(1)
    assert sorted(labels_of(loader)) == list(range(COUNT))


@pytest.fixture
def become(monkeypatch):
    def become(rank, ranks):
        monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
        monkeypatch.setattr(torch.distributed, "get_rank", lambda: rank)
        monkeypatch.setattr(torch.distributed, "get_world_size", lambda: ranks)

    return become


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"batch_size": 2}, "batch_size=3, not 2"),
        ({"ranks": 3}, "ranks=2, not 3"),
        ({"count": 6}, "samples=12, not 6"),
    ],
)
def test_another_shape_is_refused_only_in_the_middle_of_an_epoch(root, become, change, words):
    def make(batch_size=3, ranks=2, count=COUNT, **keywords):
        become(0, ranks)
        dataset = data.Subset(folder(root), range(count))
        sampler = data.DistributedSampler(dataset, ranks, 0)
        return DataLoader(
            dataset, batch_size, sampler=sampler, num_workers=1, device="cpu", **keywords
        )

    def epoch_1(loader):
        loop = iter(loader)
        loader.sampler.set_epoch(1)  # as late as Lightning does
        return labels_of(loop)

    iter(unread := make())
    unbegun, middle, end = unread.state_dict(), state_after(make(), 1), state_after(make(), 2)
    (sampler := make(**change).sampler).set_epoch(1)
    for state in unbegun, end:
        assert epoch_1(resumed_from(state, make(**change))) == list(sampler)
    with pytest.raises(ArgumentError, match=f"(?s){words}.*exact_resume=False"):
        make(**change).load_state_dict(middle)
    with pytest.warns(HeadraceWarning, match="begins anew"):
        advised = resumed_from(middle, make(**change, exact_resume=False))
    assert epoch_1(advised) == list(sampler)


@pytest.mark.parametrize("has_generator", [False, True])
def test_a_rank_that_shuffles_by_itself_takes_no_other_ranks_seed(root, become, has_generator):
    def make(rank, seed):
        become(rank, 2)
        seed_all(seed)
        generator = torch.Generator().manual_seed(seed) if has_generator else None
        return DataLoader(folder(root), 4, True, generator=generator, device="cpu")

    middle, end = state_after(make(0, 0), 1), state_after(make(0, 0), 3)
    assert labels_of(resumed_from(middle, make(1, 0))) == labels_of(make(0, 0))[4:]
    with pytest.raises(ArgumentError, match=r"(?s)another seed.*exact_resume=False"):
        make(1, 1).load_state_dict(middle)
    assert labels_of(resumed_from(end, make(1, 1))) == labels_of(make(1, 1))


def test_a_workers_death_costs_no_batch_of_a_resumed_run(root):
    def dying(transform, image, index):
        return os._exit(1) if index == 4 else (transform(image), index)

    loader, seen = DataLoader(Files(root, dying), 2, num_workers=1), []
    with pytest.raises(RuntimeError, match="DataLoader worker"):
        seen.extend(loader)
    (resumed := DataLoader(Files(root), 2, num_workers=1)).load_state_dict(loader.state_dict())
    assert labels_of([*seen, *resumed]) == list(range(COUNT))


def test_states_that_do_not_fit(root):
    next(iter(loader := DataLoader(folder(root), 4)))
    state = loader.state_dict()
    for wrong, message in (
        ({}, "does not come from"),
        (state | {"version": 2}, "later Headrace"),
        (state | {"position": {"epoch": 1}}, "damaged"),
    ):
        with pytest.raises(ArgumentError, match=message):
            loader.load_state_dict(wrong)


def test_bad_samples_are_kept(tmp_path):
    dataset = folder(write_folder(tmp_path))
    (tmp_path / "01/a.jpeg").unlink()
    next(iter(loader := DataLoader(dataset, 4, on_error="drop")))
    (resumed := DataLoader(dataset, 4, on_error="drop")).load_state_dict(saved(loader.state_dict()))
    assert resumed.bad_samples == loader.bad_samples != []
