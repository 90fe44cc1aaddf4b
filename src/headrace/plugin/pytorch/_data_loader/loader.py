"""The public class."""

import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import msgspec
import torch
from torch.utils.data import IterableDataset

from headrace._base.tracebacks import hiding_frames
from headrace._base.warning import warn
from headrace._graph import values
from headrace._graph.arguments import parse_value
from headrace._runtime.executor.bad_samples import POLICIES, BadSample
from headrace.errors import ArgumentError
from headrace.plugin._accelerate import check_batch_sampler
from headrace.plugin._torch_loader_swap import Settings, Timeout, swap_rebuilt_loaders
from headrace.plugin.pytorch._data_loader import order
from headrace.plugin.pytorch._data_loader.assembling import Assembler
from headrace.plugin.pytorch._data_loader.explaining import explain
from headrace.plugin.pytorch._data_loader.known_datasets import recognise
from headrace.plugin.pytorch._data_loader.loop import Loop, Resumption, Runtime, rank_and_count
from headrace.plugin.pytorch._data_loader.state import BadSamples, SamplerState, Shape, State
from headrace.plugin.pytorch._devices import device_id_of


class DataLoader(torch.utils.data.DataLoader):  # type: ignore[misc]
    """Stands in for `torch.utils.data.DataLoader`, and decodes and transforms whole batches.

    It takes PyTorch's arguments, with their meaning, and gives batches of the same structure. An
    `ImageFolder` or another known data set needs no change. Others use `defer` and `open_image`.

    Args:
        device: Where the images are made. By default the current GPU or this rank's, if any.
        on_error: What to do with an image that cannot be read: "raise" an error, "skip" it and
            repeat another of its batch, or "drop" it and leave the batch shorter. The default is
            "raise", or "skip" for a data set that skips bad files by itself, as timm's does.
        max_error_rate: The share of bad samples that stops the run. Up to 10 are tolerated.
        exact_resume: Refuse a state whose epoch cannot go on exactly, as after a change of the
            batch size in the middle of it. With False, some samples may come twice or be missed.
    """

    # For a copy of PyTorch's loader, which becomes one of these after `install_data_loader`.
    device, on_error, max_error_rate, exact_resume = Settings()
    _started: Runtime | None = None

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: torch.Generator | None = None,
        *,
        device: Any = None,
        on_error: str | None = None,
        max_error_rate: float = 0.01,
        exact_resume: bool = True,
        **keywords: Any,
    ) -> None:
        settings = _checked(device, on_error, max_error_rate, exact_resume)
        if isinstance(timeout, Timeout) and settings == Settings():
            settings = timeout.settings
        self.device, self.on_error, self.max_error_rate, self.exact_resume = settings
        timeout = Timeout(timeout)
        timeout.settings = settings
        swap_rebuilt_loaders()
        check_batch_sampler(batch_sampler)
        super().__init__(
            *(dataset, batch_size, shuffle, sampler, batch_sampler, num_workers, collate_fn),
            *(pin_memory, drop_last, timeout, worker_init_fn, multiprocessing_context, generator),
            **keywords,
        )

    def check_worker_number_rationality(self) -> None:
        """PyTorch's warning of too many workers is left to the loader that starts them, if any."""

    def __getstate__(self) -> dict[str, Any]:
        """A copy has no workers and no pipelines yet."""
        return {**vars(self), "_started": None}

    @property
    def _runtime(self) -> Runtime:
        if not self._started:
            known = recognise(self.dataset)
            skips = known and all(part.skips_bad_files for part in known.parts())
            policy = self.on_error or ("skip" if skips else "raise")
            # Lightning would pass a plain assignment on to the loaders that it makes from this one.
            object.__setattr__(
                self, "_started", Runtime(Assembler(self.device, policy, self.max_error_rate))
            )
        assert self._started
        return self._started

    @hiding_frames
    def __iter__(self) -> Iterator[Any]:
        runtime = self._runtime
        # As in PyTorch, workers that persist have one iterator, which starts again.
        loop = runtime.latest_loop() if runtime.latest_loop and self.persistent_workers else None
        loop = Loop(self, runtime) if loop is None else loop
        runtime.latest_loop = weakref.ref(loop)
        loop.restart()
        return loop

    @property
    def bad_samples(self) -> list[BadSample]:
        """The samples that were skipped or dropped so far, each once."""
        return list(self._runtime.assembler.log.by_source.values())

    @hiding_frames
    def explain(self) -> str:
        """What runs where, as text: for the latest batch or, before that, for the first sample."""
        return explain(self, self._runtime)

    def _shape(self) -> Shape:
        ranks = rank_and_count()[1]
        if isinstance(self.dataset, IterableDataset):
            return Shape(None, self.batch_size, ranks, self.num_workers)
        samples = len(self.dataset) if hasattr(self.dataset, "__len__") else None
        batch_size = getattr(self.batch_sampler, "batch_size", None)
        return Shape(samples, batch_size if isinstance(batch_size, int) else None, ranks, None)

    def _has_given_all(self, batches: int) -> bool:
        """A length may be an estimate, so what the loop has found out comes first."""
        loop = self._runtime.latest_loop() if self._runtime.latest_loop else None
        if loop is not None and (has_more := loop.has_more()) is not None:
            return not has_more
        try:
            return batches == len(self)
        except (TypeError, NotImplementedError):
            return False

    @hiding_frames
    def state_dict(self) -> dict[str, Any]:
        """Where the latest loop stands, as plain values."""
        runtime = self._runtime
        if runtime.resumption:
            return runtime.resumption.state.as_dict()
        if epoch := runtime.position.epoch:
            epoch.is_finished = self._has_given_all(epoch.batches)
        bad = BadSamples(**runtime.assembler.log.state())
        generators = order.generator_states(self)
        return State(
            self._shape(), rank_and_count()[0], runtime.position, generators, bad
        ).as_dict()

    @hiding_frames
    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Makes the next loop give the batches that would have followed `state_dict()`."""
        state, runtime = State.parse(state_dict), self._runtime
        position, is_own = state.position, state.rank == rank_and_count()[0]
        has_other_seed = not is_own and order.shuffles_by_another_seed(self, state)
        differences = _differences(state.shape, self._shape()) + ["another seed"] * has_other_seed
        if differences and (epoch := position.epoch) and epoch.batches and not epoch.is_finished:
            self._refuse_or_warn(" and ".join(differences), has_other_seed)
        if is_own:
            runtime.assembler.log.restore(msgspec.to_builtins(state.bad_samples))
        else:
            position.workers = {}  # or all ranks' workers would draw alike
        if not has_other_seed:  # or all ranks would read alike
            order.restore(self, SamplerState(state.generators, {}))
        runtime.position, runtime.persistent_workers, runtime.latest_loop = position, None, None
        resumption = Resumption(state, order.chosen_epochs(self), fits=not differences)
        runtime.resumption = resumption if position.epoch else None

    def _refuse_or_warn(self, difference: str, has_other_seed: bool) -> None:
        reason = f"The state is from the middle of an epoch of a loader with {difference}"
        if self.exact_resume:
            remedy = "Give each rank its own state" if has_other_seed else "Finish it as it began"
            raise ArgumentError(
                f"{reason}, so that epoch cannot go on exactly.",
                f"{remedy}, or use a state from an epoch's end. Or pass exact_resume=False to the "
                "DataLoader, which then begins the epoch anew.",
            )
        warn(f"{reason}, so that epoch begins anew.")


def _differences(saved: Shape, own: Shape) -> list[str]:
    pairs = ((name, getattr(saved, name), getattr(own, name)) for name in Shape.__struct_fields__)
    return [f"{name}={old}, not {new}" for name, old, new in pairs if old != new]


@hiding_frames
def _checked(device: Any, on_error: Any, max_error_rate: Any, exact_resume: Any) -> Settings:
    if device is not None:
        device_id_of(device)
    if on_error is not None:
        parse_value("on_error", values.one_of(*POLICIES), on_error)
    rate = parse_value("max_error_rate", values.within(0, 1), max_error_rate)
    is_exact = parse_value("exact_resume", values.boolean, exact_resume)
    return Settings(device, on_error, rate, is_exact)
