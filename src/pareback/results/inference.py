"""Estimates, intervals and p-values that allow for the selection, as a result holds them."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pareback.core.arrays import Feature
from pareback.core.errors import InputError, listing

_MEANINGS = {
    "replay": "Effects, intervals and p-values allow for the selection, and are adjusted for all the candidates, "
    "selected or not.",
    "splitting": "The p-values bound the chance of any false claim. They, the effects and the intervals come from "
    "selecting on half of the rows and testing on the rest.",
}


class Effect(NamedTuple):
    """What can be claimed for one selected coefficient. A figure that does not exist is NaN."""

    name: Feature
    #: The feature that it belongs to.
    term: Feature
    estimate: float
    #: The 95% interval.
    low: float
    high: float
    pvalue: float
    #: That of all the term's coefficients together.
    term_pvalue: float


@dataclass(frozen=True, kw_only=True)
class Inference:
    #: "replay" or "splitting". None if there is no inference, and then `notes` says why.
    method: str | None = None
    effects: tuple[Effect, ...] = ()
    #: For a term that is in doubt, the unselected candidates that could take its place.
    stand_ins: dict[Feature, tuple[Feature, ...]] = field(default_factory=dict)
    #: What else a reader must know, in whole sentences.
    notes: tuple[str, ...] = ()
    #: Whether it was left undone only because it would take long.
    postponed: bool = False

    def explanation(self) -> str:
        """What the figures mean, or why there are none."""
        doubts = [
            f"{term} is in doubt because {listing(others)} can stand in for it."
            for term, others in self.stand_ins.items()
        ]
        return " ".join([*([_MEANINGS[self.method]] if self.method else []), *self.notes, *doubts])

    def to_frame(self) -> Any:
        import pandas as pd

        if self.method is None:
            raise InputError(self.explanation() + " Select again, and ask for them before saving." * self.postponed)
        frame = pd.DataFrame(self.effects, columns=Effect._fields).set_index("name")
        frame = frame.astype(dict.fromkeys(Effect._fields[2:], float))
        frame.attrs = {"method": self.method, "stand_ins": dict(self.stand_ins), "explanation": self.explanation()}
        return frame
