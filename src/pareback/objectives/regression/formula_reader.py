"""Reading a formula.

Each column and each call becomes a symbol before formulaic expands the operators, so it never sees a column's name.
Its model matrices are not used: they code a term according to the others present, and a search changes those.
"""

import ast
import math
import re
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from itertools import combinations, pairwise
from typing import Any

from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser

from pareback.core.arrays import Feature
from pareback.core.errors import InputError, listing
from pareback.core.names import name_key
from pareback.data.column import label_of
from pareback.data.options import as_tuple
from pareback.data.table import Table
from pareback.objectives.regression.formula.pieces import TOKEN, name_of, pieces_of, sides_of
from pareback.objectives.regression.formula.random_terms import RandomTerm
from pareback.objectives.regression.formula.terms import Coding, Specification, Term, Variable
from pareback.objectives.regression.formula.transforms import Transform
from pareback.objectives.regression.specification import Roles

#: The most products of terms that expanding a formula may take.
MAX_EXPANSION = 250_000

_CONSTANTS = {"True": True, "TRUE": True, "False": False, "FALSE": False, "None": None, "pi": math.pi, "np.pi": math.pi}
_CONTRASTS = ("Sum", "Helmert", "Poly", "Diff", "contr.sum", "contr.helmert", "contr.poly")
_CATEGORY_CALLS = ("C", "factor", "as_factor", "relevel")
_ROLE_CALLS = ("offset", "strata")


def read_formula(text: str, table: Table, roles: Roles, exclude: Any) -> Specification:
    """The terms on the right. The left, and any `offset()`, `strata()` or random terms, go to `roles`."""
    try:
        return _Reader(table, roles).read(text, exclude)
    except (FormulaicError, SyntaxError, RecursionError) as error:
        cause = str(getattr(error, "msg", error)).splitlines()[0]
        cause = re.sub(r"`?\bv\d+\b`?", "a name", cause).rstrip(".")
        raise InputError(
            f"Cannot read the formula ({cause}). Put a name with spaces or signs in `backticks`."
        ) from None


def names_by_use(text: str) -> tuple[list[str], list[str]]:
    """The names that stand alone in a call such as `C()`, or as a grouping; and those that are used otherwise."""
    found: dict[str, list[str]] = {"label": [], "removed": [], "other": []}
    with suppress(SyntaxError, InputError):  # `read_formula` explains these
        for (sign, _), (piece, _) in pairwise([("", False), *pieces_of(text)]):
            if sides := sides_of(piece):
                piece = sides[0] + "".join(f" + C({each})" for each, is_operand in pieces_of(sides[2]) if is_operand)
            tokens = [token for token in TOKEN.finditer(piece) if not re.fullmatch(r"x\s*=", token[0])]
            for at, token in enumerate(tokens):
                call = (tokens[at - 1]["function"] or "").replace(".", "_") if at else ""
                is_next_stratum = piece.startswith("strata") and piece.count("(") == 1 and tokens[at - 1][0] == ","
                is_held = call in (*_CATEGORY_CALLS, "strata") or is_next_stratum
                if name := "." if token[0] == "." else name_of(token):
                    use = "label" if is_held and tokens[at + 1][0] in ",)" else "other"
                    found["removed" if sign == "-" else use].append(name)
    removed = set(map(name_key, found["removed"]))
    in_dot = [name for name in found["label"] if "." in found["other"] and name_key(name) not in removed]
    return found["label"], found["other"] + in_dot


class _Reader:
    """Reads one formula. Columns become stand-ins such as _0_ in calls, and operands symbols such as v0 in terms."""

    def __init__(self, table: Table, roles: Roles) -> None:
        self._table, self._roles = table, roles
        #: The column that each name in a call's syntax tree stands for.
        self._columns: dict[str, Feature] = {}
        self._stand_ins: dict[Feature, str] = {}
        self._symbols: dict[str, str] = {}
        self._variables: dict[str, Variable] = {}
        #: The symbols of `offset()`, `strata()` and random terms, which are no candidates.
        self._specials: set[str] = set()
        #: The second part of `cbind`, which is as much the target as the first.
        self._failures: list[Variable] = []

    def read(self, text: str, exclude: Any) -> Specification:
        pieces = list(pieces_of(text))
        if [piece for piece, _ in pieces].count("~") != 1 or pieces[0][0] == "~" or pieces[1][0] != "~":
            raise InputError("A formula has one target, then ~, then the terms: 'y ~ a + b', or '`my y` ~ .'.")
        for at in reversed([at for at in range(3, len(pieces)) if pieces[at - 1][0] == "-" and "." in dict(pieces)]):
            # To subtract a name that several columns share is to exclude them all.
            name = (token := TOKEN.fullmatch(pieces[at][0])) and name_of(token)
            if name and len(self._table.find_all([name], "column")) > 1:
                exclude, pieces = (*as_tuple(exclude), name), pieces[: at - 1] + pieces[at + 1 :]
        self._read_left(pieces[0][0])
        right = [self._symbol(piece) if is_operand else piece for piece, is_operand in pieces[2:]]
        left_out: dict[Feature, str] = {}
        others: list[str] = []
        if "." in right:
            names, left_out = self._table.candidates(None, exclude, self._roles.sources())
            others = [self._register(repr(name), Variable.of(name)) for name in names]
        elif exclude is not None:
            raise InputError("`exclude` narrows the '.' of a formula, and this formula has none. Leave out the terms.")
        terms = self._without_specials(_expand(" ".join(right), others))
        self._refuse_target_in(named := self._named(terms))
        order = dict.fromkeys(symbol for piece in right for symbol in (others if piece == "." else [piece]))
        return self._specify(terms, list(order), {name: why for name, why in left_out.items() if name not in named})

    def _read_left(self, piece: str) -> None:
        tree = self._tree(piece)
        if (call := _called(tree)) not in ("cbind", "Surv"):
            self._roles.add("target", self._variable(tree, piece))
            return
        match call, _arguments(tree):
            case "cbind", [successes, failures]:
                parts = {"target": successes, "trials": ast.BinOp(successes, ast.Add(), failures)}
                self._failures.append(self._variable(failures))
            case "Surv", [time, event]:
                parts = {"target": time, "event": event}
            case "Surv", [start, stop, event]:
                parts = {"entry": start, "target": stop, "event": event}
            case _:
                raise InputError("Write cbind(successes, failures), Surv(time, event) or Surv(start, stop, event).")
        for role, part in parts.items():
            self._roles.add(role, self._variable(part))

    def _symbol(self, piece: str) -> str:
        if sides := sides_of(piece):
            self._read_random(piece, *sides)
        elif (role := _called(tree := self._tree(piece))) in _ROLE_CALLS:
            for part in _arguments(tree):
                self._roles.add(role, self._variable(part))
        else:
            key = repr(self._columns[tree.id]) if isinstance(tree, ast.Name) else ast.dump(tree)
            return self._register(key, self._variable(tree, piece))
        self._specials.add(symbol := f"s{len(self._specials)}")
        return symbol

    def _read_random(self, piece: str, left: str, bar: str, right: str) -> None:
        """As in lme4: a double bar makes a term of each part of the left, and a / b groups by a and by a:b."""
        (effects, order), (groupings, _) = self._side(left, piece), self._side(right, piece)
        intercept = ("1",) in effects
        effects, groupings = ([term for term in terms if term != ("1",)] for terms in (effects, groupings))
        if not (groupings and (intercept or effects)):
            raise InputError(f"{piece} needs effects before the bar and a grouping after it, as in (1 + time | id).")
        self._refuse_target_in(self._named([*effects, *groupings]))
        parts = [(intercept, effects)]
        if bar == "||":
            parts = [(True, [])] * intercept + [(False, [term]) for term in effects]
        for grouping in groupings:
            variables = tuple(replace(self._variables[symbol], schemas={}) for symbol in grouping)
            for has_intercept, terms in parts:
                self._roles.add_random(RandomTerm(variables, has_intercept, self._specify(terms, order, {}).coding))

    def _side(self, text: str, whole: str) -> tuple[list[tuple[str, ...]], list[str]]:
        """The terms on one side of a bar, and its symbols in order."""
        symbols = [self._symbol(piece) if is_operand else piece for piece, is_operand in pieces_of(text)]
        if not symbols or self._specials.intersection(symbols) or {".", "~"}.intersection(symbols):
            raise InputError(f"Each side of the bar in {whole} must name columns, as in (1 + time | id).")
        return _expand(" ".join(symbols), []), list(dict.fromkeys(symbols))

    def _named(self, terms: list[tuple[str, ...]]) -> set[Feature]:
        """The columns that some terms are made of."""
        if any(symbol not in self._variables for term in terms for symbol in term):
            raise InputError(
                "A number, offset(), strata() or random term cannot be part of an interaction. For 2x, write I(2 * x)."
            )
        return {name for term in terms for symbol in term for name in self._variables[symbol].sources}

    def _register(self, key: str, variable: Variable) -> str:
        symbol = self._symbols.setdefault(key, f"v{len(self._symbols)}")
        self._variables.setdefault(symbol, variable)
        return symbol

    def _tree(self, piece: str) -> ast.expr:
        return ast.parse(TOKEN.sub(self._as_python, piece), mode="eval").body

    def _as_python(self, token: re.Match[str]) -> str:
        """One token in Python's syntax, with a stand-in for a column's name."""
        if token["function"]:
            return re.sub(r"^(np|numpy)\.", "", token["function"]).replace(".", "_") + "("
        name = name_of(token)
        if name is None:
            return {"^": "**", "{": "I(", "}": ")"}.get(token[0], token[0])
        if token["name"] in _CONSTANTS and name not in self._table.names:
            return repr(_CONSTANTS[name])
        if token["name"] in _CONTRASTS and name not in self._table.names:
            return repr(name)
        column = self._table.find(name)
        stand_in = self._stand_ins.setdefault(column, f"_{len(self._stand_ins)}_")
        self._columns[stand_in] = column
        return stand_in

    def _variable(self, tree: ast.expr, text: str | None = None) -> Variable:
        if isinstance(tree, ast.Name):
            return Variable.of(self._columns[tree.id])
        label = text or re.sub(r"\b_\d+_\b", lambda name: str(self._columns.get(name[0], name[0])), ast.unparse(tree))
        as_category, reference = _called(tree) in _CATEGORY_CALLS, None
        if as_category:
            tree, reference = _category_parts(tree, label)
        names = [node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and node.id in self._columns]
        if not names:
            raise InputError(f"{label} in the formula uses no column. Take it out.")
        columns = {name: self._columns[name] for name in names}
        transform = None if isinstance(tree, ast.Name) else Transform(label, ast.unparse(tree), columns)
        return Variable(
            label, tuple(columns.values()), transform, as_category, None if reference is None else label_of(reference)
        )

    def _without_specials(self, terms: list[tuple[str, ...]]) -> list[tuple[str, ...]]:
        if ("1",) not in terms and self._roles.columns.keys().isdisjoint(("event", "strata")):
            raise InputError("Every model has an intercept. Take '- 1' or '+ 0' out of the formula.")
        if self._specials.difference(*terms):
            raise InputError("offset(), strata() and random terms cannot be subtracted. Take them out of the formula.")
        terms = [term for term in terms if len(term) > 1 or not (term[0] == "1" or term[0] in self._specials)]
        if not terms:
            raise InputError("The formula has no terms to select from. Name some after the ~, or write '.' for all.")
        return terms

    def _refuse_target_in(self, named: set[Feature]) -> None:
        for role in ("target", "event"):
            for variable in [*self._roles.variables.get(role, ()), *self._failures]:
                # A change from baseline, I(after - before), may well depend on one of its parts.
                if named.issuperset(variable.sources):
                    raise InputError(f"The {role} {variable.label!r} is among the terms. Take it out of them.")

    def _specify(self, terms: list[tuple[str, ...]], order: list[str], left_out: dict[Feature, str]) -> Specification:
        """Name, sort and code the terms as R does. `order` holds the symbols as they first appear."""
        rank = {symbol: at for at, symbol in enumerate(order)}
        terms = sorted((tuple(sorted(term, key=rank.__getitem__)) for term in terms), key=len)
        place = {term: at for at, term in enumerate(terms)}
        coded: dict[Feature, Term] = {}
        features: list[Feature] = []
        special = self._table.special([self._variables[term[0]].sources[0] for term in terms if len(term) == 1])
        for term in terms:
            variables = tuple(self._variables[symbol] for symbol in term)
            name = variables[0].label if len(term) == 1 else ":".join(str(each.label) for each in variables)
            features.append(name)
            if variables[0].sources != (name,) or name in special:
                margins = (term[:at] + term[at + 1 :] for at in range(len(term)))
                coded[name] = Term(variables, tuple(bool(margin) and margin not in place for margin in margins))
        if twice := [name for name, count in Counter(features).items() if count > 1]:
            raise InputError(f"{listing(twice)} is both a column and a term made of others. Rename the column.")
        hierarchy = [(place[term], place[part]) for term in terms for part in _parts(term, place)]
        return Specification(Coding(tuple(features), coded), left_out, hierarchy)


def _expand(right: str, others: list[str]) -> list[tuple[str, ...]]:
    """The terms, each as its symbols. `others` are what '.' stands for."""
    parser, context = DefaultFormulaParser(), {"__formulaic_variables_available__": others}
    text = "y ~ " + right.replace("* *", "^")
    if _expansion(parser.get_ast(text, context=context), len(others)) > MAX_EXPANSION:
        raise InputError(f"The formula expands to over {MAX_EXPANSION:,} products. Use a lower power or fewer columns.")
    return [tuple(factor.expr for factor in term.factors) for term in parser.get_terms(text, context=context).rhs]


def _expansion(root: Any, n_others: int) -> int:
    """An upper bound on the products that formulaic would form."""
    nodes = [root]
    sizes: dict[int, int] = {}
    for node in nodes:
        nodes.extend(getattr(node, "args", ()))
    for node in reversed(nodes):
        parts = [sizes[id(part)] for part in getattr(node, "args", ())]
        symbol = node.operator.symbol if hasattr(node, "operator") else None
        if symbol == "^" and str(power := node.args[1]).isdecimal():
            size = max(parts[0], 2) ** min(int(str(power)), 20)
        elif symbol in (":", "*", "/"):
            size = math.prod(parts) + (sum(parts) if symbol != ":" else 0)
        else:
            size = n_others if symbol == "." else sum(parts) or 1
        sizes[id(node)] = min(size, MAX_EXPANSION + 1)
    return sizes[id(root)]


def _parts(term: tuple[str, ...], terms: dict[tuple[str, ...], int]) -> list[tuple[str, ...]]:
    """The other terms that an interaction contains."""
    if 2 ** len(term) > len(terms):
        return [other for other in terms if set(other) < set(term)]
    return [part for size in range(1, len(term)) for part in combinations(term, size) if part in terms]


def _called(tree: ast.expr) -> str:
    return tree.func.id if isinstance(tree, ast.Call) and isinstance(tree.func, ast.Name) else ""


def _arguments(call: ast.expr) -> list[ast.expr]:
    assert isinstance(call, ast.Call)
    keywords = sorted(call.keywords, key=lambda keyword: (keyword.arg == "event", keyword.arg == "time2"))  # for Surv
    return [*call.args, *(keyword.value for keyword in keywords)]


def _category_parts(call: ast.expr, label: str) -> tuple[ast.expr, Any]:
    """What `C(x)`, `C(x, Treatment("b"))` or `relevel(factor(x), "b")` holds, and its reference level."""
    match _called(call), _arguments(call):
        case _, [inner]:
            return inner, None
        case "relevel", [inner, ast.Constant(reference)]:
            return _category_parts(inner, label)[0] if _called(inner) in _CATEGORY_CALLS else inner, reference
        case _, [inner, coding] if _called(coding) in ("Treatment", "contr_treatment"):
            if len(given := _arguments(coding)) == 1 and isinstance(given[0], ast.Constant):
                return inner, given[0].value
    raise InputError(f"{label}: write C(x), or C(x, Treatment('level')). Other contrasts would select the same terms.")
