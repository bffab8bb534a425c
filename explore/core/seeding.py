"""Independent random streams from one seed, none of them global."""

import random
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch

from explore.core.modes import on_the_host


def derive_seed(seed: int, purpose: str) -> int:
    """A seed below 2**30, unrelated to those for other purposes or neighbouring seeds.

    Vector envs give env i the seed `seed + i`, so runs seeded 0 and 1 would share streams.
    The bound leaves room for that sum under the emulator's limit of 2**31.
    """
    return int(np.random.SeedSequence([seed, zlib.crc32(purpose.encode())]).generate_state(1)[0] >> 2)


def generator(seed: int, purpose: str) -> np.random.Generator:
    """A NumPy generator for one purpose. Draws are made on the host so that state moves between devices."""
    return np.random.default_rng(derive_seed(seed, purpose))


@contextmanager
def seeded_torch(seed: int, purpose: str) -> Iterator[None]:
    """torch's global generators follow `seed` inside, and are put back after. CUDA is never started for this."""
    on_gpus = torch.cuda.default_generators if torch.cuda.is_initialized() else ()
    with ExitStack() as stack:
        for each in (torch.default_generator, *on_gpus):
            stack.callback(each.set_state, each.get_state())
            each.manual_seed(derive_seed(seed, purpose))
        yield


@contextmanager
def seeded_weights(seed: int, purpose: str) -> Iterator[None]:
    """Modules built inside get weights from `seed`. They are drawn on the host, to be the same on any device."""
    with on_the_host(), seeded_torch(seed, purpose):
        yield


@contextmanager
def seeded_globals(seed: int, purpose: str) -> Iterator[None]:
    """As `seeded_weights`, and for the global generators of Python and NumPy too, which a user's code may draw on."""
    python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
    random.seed(derive_seed(seed, purpose))
    np.random.seed(derive_seed(seed, purpose))  # noqa: NPY002
    try:
        with seeded_weights(seed, purpose):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002
