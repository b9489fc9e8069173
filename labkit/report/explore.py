"""Sliders for JupyterLab. They time only when their button is pressed, and they save nothing."""

from collections.abc import Callable, Sequence
from typing import Any

import ipywidgets
from IPython.display import SVG, Markdown, display

from labkit.measure.comparison import Comparison
from labkit.report import figures, style, tables, text, verdicts


def sliders(experiment: Callable[..., Comparison], **choices: Sequence[Any]) -> None:
    """A slider for each of `experiment`'s parameters, starting at its middle choice, and a button to run it."""

    def measure(**chosen: Any) -> None:
        result = experiment(**chosen)
        display(*(SVG(style.svg(figure)) for figure in figures.dots(result)))
        display(Markdown(f"{text.sentence(verdicts.winners(result))}\n\n{tables.times(result).markdown}"))

    controls = {
        name: ipywidgets.SelectionSlider(
            options=list(values), value=values[len(values) // 2], description=name
        )
        for name, values in choices.items()
    }
    display(ipywidgets.interactive(measure, {"manual": True, "manual_name": "Measure"}, **controls))
