"""What was made of the target."""

from dataclasses import dataclass

from pareback.core.arrays import Feature
from pareback.core.errors import Notice

INTERCEPT = "(Intercept)"


@dataclass(frozen=True)
class Response:
    """It holds no rows, and its fields are JSON values."""

    name: Feature
    family: str
    inferred: bool
    #: For a target of classes: the labels, or the numbers. The first is the reference, or the lowest.
    classes: tuple[str, ...] = ()
    #: What counts as the event, such as "low = 1", for binomial and Cox.
    event: str | None = None
    #: Whether the data holds it as numbers, not as categories or truth values.
    numeric: bool = True
    #: Whether the classes are ranks.
    ordered: bool = False
    #: For grouped binomial: the name of each row's number of trials.
    trials: Feature | None = None
    #: The link's name, unless it is the family's usual one.
    link: str | None = None

    @property
    def description(self) -> str:
        details = ["inferred"] if self.inferred else []
        if self.link:
            details.append(f"{self.link} link")
        if self.event:
            details.append(f"the event is {self.event}")
        if self.trials is not None:
            details.append(f"out of {self.trials}")
        if self.ordered:
            details.append(
                " < ".join(self.classes if len(self.classes) < 8 else (self.classes[0], "…", self.classes[-1]))
            )
        elif len(self.classes) > 2:
            details.append(f"{len(self.classes)} classes, against {self.classes[0]}")
        return f"{self.family} ({'; '.join(details)})" if details else self.family

    def notices(self) -> list[Notice]:
        """An event that is a 1 beside a 0 goes without saying."""
        obvious = self.event is None or self.event.endswith((" = 1", " = True"))
        return [] if obvious else [Notice(f"The event is {self.event}: a positive coefficient makes it likelier.")]
