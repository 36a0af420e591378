# ruff: noqa: NPY002
"""Fixing NumPy's global generator while the user's code runs.

A function such as `mutual_info_classif` draws from it, and has no `random_state` that could be set from outside.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from threading import Lock, RLock
from typing import Any, ClassVar

import numpy as np


class GlobalSeed:
    """Starts each block of code at `np.random.seed(0)`, and then puts the user's state back.

    All threads share the generator. So the first to enter seeds it and the last to leave restores it, and once a
    block has been seen to draw, later blocks take turns.

    Args:
        alike: Whether all the blocks draw if one does. Then if the first does not, the others are spared the 0.1 ms.
    """

    _counting: ClassVar[Lock] = Lock()
    _n_inside: ClassVar[int] = 0
    #: The user's state, and the first number that the seeded generator gives.
    _saved: ClassVar[tuple[Any, float]]

    def __init__(self, alike: bool = False, draws: bool | None = None) -> None:
        self._alike, self._draws, self._turn = alike, draws, RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        return GlobalSeed, (self._alike, self._draws)

    def fixed(self) -> AbstractContextManager[None]:
        return nullcontext() if self._alike and self._draws is False else self._seeded()

    @contextmanager
    def _seeded(self) -> Iterator[None]:
        with self._turn if self._draws else nullcontext():
            with GlobalSeed._counting:
                if not GlobalSeed._n_inside:
                    state = np.random.get_state(legacy=False)
                    np.random.seed(0)
                    GlobalSeed._saved = state, np.random.random()
                    np.random.seed(0)
                GlobalSeed._n_inside += 1
            try:
                yield
            finally:
                with GlobalSeed._counting:
                    GlobalSeed._n_inside -= 1
                    if not GlobalSeed._n_inside:
                        state, first = GlobalSeed._saved
                        self._draws = self._draws or np.random.random() != first
                        np.random.set_state(state)
