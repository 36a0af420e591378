"""A regression as arrays, with its family: all that a backend sees."""

from dataclasses import dataclass
from functools import cached_property

from pareback.core.arrays import FloatArray
from pareback.objectives.regression.arrays import DesignArrays
from pareback.objectives.regression.criteria import Penalties
from pareback.objectives.regression.family import Family


@dataclass(frozen=True, eq=False)
class Design(DesignArrays):
    """The arrays, and what the family makes of them."""

    family: Family

    @cached_property
    def penalties(self) -> Penalties:
        others, null_rank = self.family.other_parameters, self.has_intercept * self.equations + self.ancillary
        others += self.random.n_parameters if self.random else 0
        return Penalties(self.sample_size, len(self.owner), others, self.equations, null_rank)

    @cached_property
    def is_robust(self) -> bool:
        """Whether errors come from a sandwich."""
        return self.groups is not None or self.is_survey or self.family.needs_sandwich(self)

    @cached_property
    def sample_size(self) -> int:
        return self.family.sample_size(self)

    @property
    def equations(self) -> int:
        """How many coefficients each column has."""
        return 1 if self.family.one_equation else self.n_classes - 1

    @cached_property
    def ancillary(self) -> int:
        return self.family.ancillary(self)

    @property
    def has_intercept(self) -> bool:
        return self.family.has_intercept

    def centre(self, linear: FloatArray) -> float:
        """What is taken off a linear predictor that has no intercept: its mean, with any offset added."""
        return 0.0 if self.has_intercept else self.average(linear if self.offset is None else linear + self.offset)
