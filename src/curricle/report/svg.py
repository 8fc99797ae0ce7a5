"""Matplotlib figures as inline SVG that takes its colours and its font from the page."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from markupsafe import Markup
from matplotlib import rc_context, rcdefaults, rcParams
from matplotlib.figure import Figure

# Stand-ins, each replaced by the CSS variable of its name.
_NAMES = ("muted", "rule", "accent", "good", "faint")
COLOURS = {name: f"#0a0b{number:02x}" for number, name in enumerate(_NAMES)}
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "font.size": 12,
    "text.color": COLOURS["muted"],
    "axes.labelcolor": COLOURS["muted"],
    "axes.edgecolor": COLOURS["rule"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.axisbelow": True,
    "axes.titlesize": 12,
    "axes.titlelocation": "left",
    "grid.color": COLOURS["rule"],
    "xtick.color": COLOURS["rule"],
    "xtick.labelcolor": COLOURS["muted"],
    "ytick.labelcolor": COLOURS["muted"],
    "ytick.left": False,
}


@contextmanager
def drawing(name: str, width: int, height: int) -> Iterator[Figure]:
    """A figure of that many pixels, untouched by the user's matplotlibrc. `name` keeps its ids apart from others'."""
    with rc_context():
        rcdefaults()
        rcParams.update({**_STYLE, "svg.hashsalt": name})
        yield Figure(figsize=(width / 72, height / 72))


def inline(figure: Figure, description: str) -> Markup:
    """The result goes into the page unescaped, so no figure may hold users' text."""
    file = io.StringIO()
    figure.savefig(file, format="svg", transparent=True)
    whole = file.getvalue()
    box = re.findall(r'viewBox="[^"]*"', whole)[0]
    body = re.sub(r"<style.*?</style>|(?<=<g) id=\"[^\"]*\"", "", whole.partition("</metadata>")[2], flags=re.DOTALL)
    body = re.sub(r"(\.\d\d)\d+(?=[ \"])", r"\1", re.sub(r"\s+", " ", body))
    for name, colour in COLOURS.items():
        body = body.replace(colour, f"var(--{name})")
    return Markup(f'<svg {box} role="img" aria-label="{description}">{body}')
