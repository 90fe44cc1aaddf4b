"""The global generators that users' samplers, data sets and collate functions draw from."""

import base64
import contextlib
import random
from collections.abc import Iterator

import msgspec
import numpy as np
import torch

from headrace._device.batch import Array

_TWISTER_WORDS = 624


def _text(array: Array) -> str:
    return base64.b64encode(array.data).decode()


def _array(text: str, dtype: type) -> Array:
    return np.frombuffer(base64.b64decode(text), dtype).copy()


def state_of(generator: torch.Generator) -> str:
    return _text(generator.get_state().numpy())


def set_state(generator: torch.Generator, state: str) -> None:
    generator.set_state(torch.from_numpy(_array(state, np.uint8)))


def has_seed_of(generator: torch.Generator, state: str) -> bool:
    set_state(saved := torch.Generator(generator.device), state)
    return bool(saved.initial_seed() == generator.initial_seed())


def fresh_seeds() -> set[tuple[str, int]]:
    """Marks of the states of `random` and of NumPy, if nothing has drawn since they were seeded."""
    marks = set()
    numpy_words = np.random.get_state(legacy=False)["state"].get("key", ())
    for name, words in (("random", random.getstate()[1]), ("numpy", numpy_words)):
        if len(words) >= _TWISTER_WORDS:
            first, second = int(words[0]), int(words[1])
            # The Mersenne Twister's two ways of seeding each leave a trace, until the first draw.
            if first == 2**31 or second == (1812433253 * (first ^ first >> 30) + 1) % 2**32:
                marks.add((name, second))
    return marks


class RandomState(msgspec.Struct, frozen=True):
    """Of PyTorch on the CPU, of `random` and of NumPy, as plain values."""

    pytorch: str
    python: tuple[int, str, float | None]
    numpy: tuple[str, str, int, int, float]

    @classmethod
    def now(cls) -> "RandomState":
        version, words, gauss = random.getstate()
        name, keys, *rest = np.random.get_state()
        return cls(
            state_of(torch.default_generator),
            (version, _text(np.array(words, np.uint32)), gauss),
            (name, _text(keys), *rest),  # type: ignore[arg-type]
        )

    def restore(self) -> None:
        set_state(torch.default_generator, self.pytorch)
        version, words, gauss = self.python
        random.setstate((version, tuple(_array(words, np.uint32).tolist()), gauss))
        np.random.set_state((self.numpy[0], _array(self.numpy[1], np.uint32), *self.numpy[2:]))


@contextlib.contextmanager
def own_draws(seed: int | None = None) -> Iterator[None]:
    """The block leaves the generators as it found them."""
    before = RandomState.now()
    try:
        if seed is not None:
            torch.default_generator.manual_seed(seed)
            random.seed(seed)
            np.random.seed(seed % 2**32)
        yield
    finally:
        before.restore()
