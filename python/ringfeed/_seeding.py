"""Seeds every generator before a call, so that its result depends on nothing that came before."""

import contextlib
import copy
import hashlib
import importlib.util
import random
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ._generators import Generators, bits_of, kept


def seed_of(*numbers: int) -> int:
    text = b" ".join(b"%d" % it for it in numbers)
    return int.from_bytes(hashlib.sha256(text).digest()[:8], "little")


def _seed_own(generator: Any, digest: bytes) -> None:
    bits: Any
    seed = int.from_bytes(digest[:8], "little")
    if isinstance(generator, random.Random):
        random.Random.seed(generator, seed)
    elif isinstance(generator, np.random.RandomState):
        if type(bits := generator._bit_generator) is np.random.MT19937:
            generator.seed(seed >> 32)
        else:
            generator.set_state({**type(bits)(seed).state, "has_gauss": 0, "gauss": 0.0})
    elif type(bits := bits_of(generator)) is np.random.PCG64:
        # The usual one, which takes ten times as long to make from a seed.
        state, step = (int.from_bytes(it, "little") for it in (digest[:16], digest[16:]))
        words: Any = {"state": state, "inc": step | 1}
        bits.state = {"bit_generator": "PCG64", "state": words, "has_uint32": 0, "uinteger": 0}
    elif isinstance(bits, np.random.BitGenerator):
        bits.state = type(bits)(seed).state
    else:
        generator.manual_seed(seed)


class Seeder:
    """While it is entered, it also seeds a torch that is imported in the middle of a sample."""

    def __init__(self, functions: Mapping[str, Any]) -> None:
        self._generators = Generators(functions)
        self._seed = 0
        self._called: set[str] = set()

    def _seed_all(self, seed: int) -> None:
        self._seed = seed
        random.seed(seed)
        # More bits take several times as long. These differ from the 32 that torch uses.
        np.random.seed(seed >> 32)
        if torch := sys.modules.get("torch"):
            torch.default_generator.manual_seed(seed)
        for name, generator in self._generators.own().items():
            _seed_own(generator, hashlib.sha256(b"%d %a" % (seed, name)).digest())

    def call(self, function: Callable[[Any], Any], argument: Any, seed: int, name: str) -> Any:
        """If a function's first call makes a generator, that is seeded and the call made again."""
        if name not in self._called:
            try:
                spare = copy.deepcopy(argument)
            except Exception:
                spare = argument
            self._seed_all(seed)
            result = function(argument)
            self._called.add(name)
            if not self._generators.search():
                return result
            argument = spare
        self._seed_all(seed)
        return function(argument)

    def in_trainer(self) -> contextlib.AbstractContextManager[None]:
        """With no workers, seeding would otherwise reach the trainer's own dropout."""
        return kept(self._generators.all().values())

    def __enter__(self: Any) -> Any:
        if "torch" not in sys.modules:
            sys.meta_path.insert(0, self)
        return self

    def __exit__(self: Any, *exception: object) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def find_spec(self, name: str, *where: Any) -> Any:
        if name != "torch":
            return None
        self.__exit__()
        spec: Any = importlib.util.find_spec(name)
        self.__enter__()
        if spec and spec.loader:
            run = spec.loader.exec_module

            def run_and_seed(torch: Any) -> None:
                run(torch)
                torch.default_generator.manual_seed(self._seed)

            spec.loader.exec_module = run_and_seed
        return spec
