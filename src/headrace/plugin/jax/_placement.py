"""Which devices hold each pipeline's part of a batch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec, Sharding

from headrace.errors import ArgumentError, ArgumentTypeError
from headrace.plugin.jax._arrays import gpu_of


@dataclass(frozen=True)
class Shard:
    """A block of rows that this process must supply."""

    number: int  # among the blocks of all processes
    devices: Sequence[Any]  # several, if the sharding replicates it


@dataclass(frozen=True)
class Placement:
    sharding: Any
    # The same for arrays of any rank.
    of_rows: Any
    shard_count: int
    shards: Sequence[Shard]

    @classmethod
    def of(cls, sharding: Any) -> Self:
        """The shards are in the order of their rows."""
        if not isinstance(sharding, Sharding):
            raise ArgumentTypeError(
                f"`sharding` must be a jax.sharding.Sharding, but is {sharding!r}."
            )
        of_rows = sharding
        if isinstance(sharding, NamedSharding):
            spec = tuple(sharding.spec)
            if any(spec[1:]):
                raise ArgumentError(
                    f"`sharding` has {sharding.spec}, but a batch can be split only along its "
                    "first axis.",
                    "Shard that axis here, and the others with jax.device_put afterwards.",
                )
            of_rows = NamedSharding(
                sharding.mesh, PartitionSpec(*spec[:1]), memory_kind=sharding.memory_kind
            )
        rows = len(sharding.device_set)
        (rows_per_shard,) = of_rows.shard_shape((rows,))
        holders: dict[int, list[Any]] = {}
        for device, (index,) in of_rows.addressable_devices_indices_map((rows,)).items():
            holders.setdefault((index.start or 0) // rows_per_shard, []).append(device)
        shards = [Shard(number, holders[number]) for number in sorted(holders)]
        return cls(sharding, of_rows, rows // rows_per_shard, shards)

    @classmethod
    def over(cls, devices: Any) -> Self:
        """A shard on each device, in that order."""
        local = jax.local_devices
        if not (
            isinstance(devices, Sequence | np.ndarray)
            and all(isinstance(d, jax.Device) and d in local(backend=d.platform) for d in devices)
            and 0 < len(set(devices)) == len(devices)
        ):
            raise ArgumentError(
                f"`devices` must list different devices of this process, but is {devices!r}.",
                "Use `sharding` for the devices of several processes.",
            )
        return cls.of(NamedSharding(Mesh(np.array(devices), ("device",)), PartitionSpec("device")))

    def is_replicated_across_processes(self) -> bool:
        copies = len(self.sharding.device_set) // self.shard_count
        return any(len(shard.devices) < copies for shard in self.shards)

    def for_pipelines(self, gpus: Sequence[int | None]) -> Self:
        """Orders the shards as the pipelines that supply them, given the GPU of each.

        A GPU pipeline supplies the shard that its GPU holds. The others take the rest in turn.
        """
        if len(gpus) != len(self.shards):
            holders = "; ".join(", ".join(map(str, shard.devices)) for shard in self.shards)
            raise ArgumentError(
                f"There are {len(gpus)} pipelines, but the sharding has {len(self.shards)} shards "
                f"in this process, on {holders}.",
                "Give one pipeline for each shard, or let data_iterator make them.",
            )
        free, taken = list(self.shards), {}
        for index, gpu in enumerate(gpus):
            fitting = [s for s in free if gpu is not None and gpu in map(gpu_of, s.devices)]
            if fitting:
                taken[index] = fitting[0]
                free.remove(fitting[0])
        for index, gpu in enumerate(gpus):
            if index not in taken:
                taken[index] = free.pop(0)
                if gpu is not None:
                    raise _misplaced(index, gpu, taken[index].devices)
        return replace(self, shards=[taken[index] for index in range(len(gpus))])

    def join(self, parts: Sequence[Any]) -> Any:
        """One array of the parts, each of which is on its device already."""
        rows, *rest = parts[0].shape
        fits = len(getattr(self.sharding, "spec", ())) <= 1 + len(rest)
        return jax.make_array_from_single_device_arrays(
            (self.shard_count * rows, *rest), self.sharding if fits else self.of_rows, list(parts)
        )


def _misplaced(index: int, gpu: int, expected: Sequence[Any]) -> ArgumentError:
    wanted = gpu_of(expected[0])
    return ArgumentError(
        f"Pipeline {index} is on GPU {gpu}, but its shard is expected on "
        f"{' or '.join(map(str, expected))}.",
        "Return its outputs with .cpu()"
        + ("." if wanted is None else f", or give it device_id={wanted}."),
    )
