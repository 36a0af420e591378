"""The `Expression` objective, whose state prices every move in one pass over the program."""

import math
from dataclasses import dataclass

import numpy as np

from pareback.core.arrays import BoolArray, FloatArray, IntArray
from pareback.core.errors import InputError
from pareback.core.protocol import ADD, BEST, Direction, Evaluator, Need, Scan, State
from pareback.core.units import Units
from pareback.engine.context import Context
from pareback.engine.problem import Criterion, Objective, Problem
from pareback.objectives.expression.parser import Program, parse


@dataclass
class Expression(Objective):
    """Select by the value of a formula, in which a variable is 1 when kept and 0 when removed.

    Args:
        text: Such as "3*x1*x2 - x3 + 4*x4". A header, "F(x1, x2) = …", fixes the variables and their order.
        minimize: Whether lower is better.
    """

    text: str
    minimize: bool = False

    def prepare(self) -> Problem:
        if not isinstance(self.text, str):
            raise InputError("An Expression is text. For a callable, use Function.")
        program = parse(self.text)
        # So that 0.1 + 0.2 - 0.3 ties with 0.
        smallest = min((abs(each) for each in program.instructions if isinstance(each, float) and each), default=1.0)
        return ExpressionProblem(
            features=program.variables,
            criterion=Criterion("F", maximize=not self.minimize, scale=1e-4 * min(smallest, 1.0)),
            settings={"class": "Expression", "text": self.text, "minimize": self.minimize},
            program=program,
        )


@dataclass(eq=False, kw_only=True)
class ExpressionProblem(Problem):
    program: Program

    def evaluator(self, units: Units, context: Context) -> Evaluator:
        return ExpressionEvaluator(self.program, units.of_feature.tolist(), self.criterion.sign)


@dataclass
class ExpressionEvaluator(Evaluator):
    instant = True
    program: Program
    unit_of_variable: list[int]
    sign: float
    name = "the expression, for all candidates at once"

    def start(self, mask: BoolArray) -> State:
        return ExpressionState(self, mask.astype(float).tolist())

    def losses(self, unit_values: list[float] | list[float | FloatArray]) -> FloatArray:
        return self.sign * self.program.evaluate([unit_values[unit] for unit in self.unit_of_variable])


class ExpressionState(State):
    def __init__(self, evaluator: ExpressionEvaluator, values: list[float]) -> None:
        self._evaluator = evaluator
        self._stand_on(values)

    def scan(self, direction: Direction, units: IntArray, need: Need = BEST) -> Scan:
        values: list[float | FloatArray] = list(self._values)
        moved = np.eye(len(units))
        for unit, row in zip(units.tolist(), moved if direction is ADD else 1 - moved, strict=True):
            values[unit] = row
        losses = np.broadcast_to(self._evaluator.losses(values), len(units))
        return Scan(losses, errors={position: _undefined() for position in np.isnan(losses).nonzero()[0].tolist()})

    def apply(self, direction: Direction, unit: int) -> None:
        self._stand_on([*self._values[:unit], float(direction is ADD), *self._values[unit + 1 :]])

    def _stand_on(self, values: list[float]) -> None:
        self._values = values
        self.loss = float(self._evaluator.losses(values))
        self.failure = _undefined() if math.isnan(self.loss) else None


def _undefined() -> Exception:
    return InputError("The expression has no finite value: it overflows, divides by 0, or leaves a function's domain.")
