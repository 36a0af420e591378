"""Showing users' text as text, and numbers as people read them."""

import math
import re
from collections.abc import Iterable

# Control characters, line separators, lone surrogates, and the marks that reorder text.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
MOST_DECIMALS = 6
_ACRONYMS = {"aic": "AIC", "aicc": "AICc", "bic": "BIC", "cp": "Cp", "rss": "RSS", "press": "PRESS", "auc": "AUC"}
_ACRONYMS |= {"ebic": "extended BIC", "ks": "KS", "rmse": "RMSE", "icc": "ICC"}
_LABELS = _ACRONYMS | {
    "pvalue": "AIC",
    "adjr2": "adjusted R²",
    "adjusted_r2": "adjusted R²",
    "r2": "R²",
    "roc_auc": "ROC AUC",
    "log_loss": "log loss",
    "calibration_slope": "calibration slope",
    "calibration_intercept": "calibration intercept",
    "calibration_in_the_large": "calibration in the large",
    "gini": "Gini",
    "brier": "Brier score",
}


def printable(text: object) -> str:
    """`text` on one line, with anything that a terminal would act on spelled out."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), str(text))


def shortened(text: object, width: int) -> str:
    """`printable`, cut in the middle so that names that differ at either end stay distinct."""
    whole = printable(text)
    return whole if len(whole) <= width else f"{whole[: width // 2]}…{whole[len(whole) - (width - 1) // 2 :]}"


def number(value: float | None, digits: int | None = None) -> str:
    """By default six digits, and two decimals for a large value: AICs differ by units, however large they are."""
    if value is None or math.isnan(value):
        return "n/a"
    value += 0.0  # no negative zero
    if digits is None:
        return f"{value:.2f}".removesuffix(".00") if 1e4 <= abs(value) < 1e12 else f"{value:.6g}"
    return f"{value:.0f}" if 10**digits <= abs(value) < 1e9 else f"{value:.{digits}g}"


def pvalue(value: float | None, least: float = 1e-4) -> str:
    """Never 0, which only rounding gives."""
    return f"<{least:g}" if value is not None and value < least else number(value, 3)


def even(value: float, decimals: int) -> str:
    """With so many decimals, or with an exponent if the digits are too many to read. NaN is left blank."""
    if math.isnan(value):
        return ""
    return f"{value:z.{decimals}f}" if decimals <= MOST_DECIMALS and abs(value) < 1e15 else f"{value:z.3e}"


def decimals_for(values: Iterable[float], digits: int) -> int:
    """How many decimals give each of the values at least so many digits."""
    least = min((abs(value) for value in values if 0 < abs(value) < math.inf), default=1.0)
    return max(digits - 1 - math.floor(math.log10(least)), 0)


def like(value: float, usual: float) -> str:
    """With the decimals that give `usual` five digits, and at least two, so that a column of such values is even."""
    if not 0.01 <= abs(usual) < 1e12 or math.isnan(value):
        return number(value)
    return even(value, max(decimals_for([usual], 5), 2))


def even_pvalue(value: float) -> str:
    """With three decimals, as journals print it. NaN is left blank."""
    return "" if math.isnan(value) else "<0.001" if value < 0.001 else ">0.999" if value > 0.999 else even(value, 3)


def label(criterion: str) -> str:
    """What the scores under a criterion are called."""
    return _LABELS.get(criterion, printable(criterion))


def percent(share: float) -> str:
    return f"{share:.1%}"
