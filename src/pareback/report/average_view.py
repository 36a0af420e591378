"""The models that are nearly as good, and their average, in words and tables."""

from pareback.core.errors import counted
from pareback.core.text import label, like, number, percent
from pareback.report.blocks import Block, Paragraph, TableBlock, names
from pareback.report.effects import even_coefficients
from pareback.results.average import Average


def average_summary(average: Average) -> str:
    models = average.models
    distance = f"within {number(average.within)} of the best {label(average.criterion)}"
    if len(models) == 1:
        found = f"No other model lies {distance}."
    else:
        found = f"{len(models):,} models lie {distance}, and the best has {percent(models[0].weight)} of their weight."
    if (place := _place_of_selected(average)) is None:
        return f"{found} The selected model is not {'the best' if len(models) == 1 else 'among them'}."
    behind = f"ranks {place + 1:,}, and lies {models[place].delta:.2f} above it" if place else "is the best"
    return f"{found} The selected model {behind}."


def average_blocks(average: Average, most_models: int) -> list[Block]:
    return [
        Paragraph(average_summary(average), strong=True),
        *(Paragraph(notice.text) for notice in average.notices),
        _models_table(average, most_models),
        _weights_table(average),
        _coefficient_table(average),
    ]


def _place_of_selected(average: Average) -> int | None:
    return next((at for at, model in enumerate(average.models) if model.features == average.origin.selected), None)


def _models_table(average: Average, most: int) -> TableBlock:
    """The best models, and the selected one however it ranks."""
    models, place = average.models, _place_of_selected(average)
    shown = sorted({*range(min(most, len(models))), place or 0})
    rows = [
        [f"{at + 1:,}", like(score, models[0].score), f"{delta:.2f}", f"{weight:.3f}", names(features)]
        for at, (features, score, delta, weight) in ((at, models[at]) for at in shown)
    ]
    header = ["rank", label(average.criterion), "delta", "weight", "features"]
    note = f"Not shown: {counted(len(models) - len(shown), 'more model')}." if len(shown) < len(models) else ""
    return TableBlock("Best models", header, rows, "rrrrl", None if place is None else shown.index(place), note)


def _weights_table(average: Average) -> TableBlock:
    chosen, ranked = set(average.origin.selected), sorted(average.importance.items(), key=lambda pair: -pair[1])
    rows = [[str(name), f"{weight:.2f}", "yes" * (name in chosen)] for name, weight in ranked if weight]
    noise = "about 0.3" if average.criterion in ("aic", "aicc") else "some weight"
    note = f"A summed weight is no test of significance: pure noise gets {noise}, and now and then over 0.9."
    if absent := [name for name, weight in ranked if not weight]:
        note = f"In none of the models: {names(absent, 12)}. {note}"
    return TableBlock("Summed weights", ["feature", "weight", "in the answer"], rows, "lrl", note=note)


def _coefficient_table(average: Average) -> TableBlock:
    model = average._model
    note = (
        "A coefficient counts as 0 in a model that lacks it. The errors include the differences between the models, "
        "but not the choice of their weights, so an interval is no test of significance."
    )
    header = ["term", f"log {model.ratio_name}" if model.ratio_name else "coefficient", "std. error", "95% interval"]
    rows = [[str(row.name), *cells] for row, cells in even_coefficients(model, model.table).items()]
    return TableBlock("Averaged coefficients", header, rows, "lrrr", note=note)
