"""The report's figures, as SVG. Their text stays text, so the browser's fonts draw any script."""

import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import combinations
from typing import Any

import matplotlib
import networkx
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from scipy.stats import gaussian_kde

from gfnet.text import printable

COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#7a5195", "#8c6d31")
GREY = "#c4c4c4"
STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "gfnet",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
WIDTH = 9  # of every figure, in inches
LONGEST_NAME = 24
CURVE_TITLES = {
    "training_loss": "training loss",
    "held_out_loss": "held-out loss",
    "held_out_accuracy": "held-out accuracy",
}
# Of a keyword's label in a graph's layout, which spans about 2 × 2.
HALF_CHARACTER_WIDTH = 0.012
LABEL_HEIGHT = 0.09


@contextmanager
def styled() -> Iterator[None]:
    """Draw the figures within this. It leaves the caller's own matplotlib settings as they were."""
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def calibration(bins: Sequence[tuple[float, float, int]]) -> str:
    """A reliability curve beside a histogram, from each bin's mean probability, share that is right, and size."""
    figure, (curve, histogram) = _figure(height=3, columns=2)
    probabilities, accuracies, counts = np.array(bins).T

    curve.plot([0, 1], [0, 1], color=GREY, linestyle="--")
    curve.plot(probabilities, accuracies, "o-", color=COLOURS[0])
    curve.set(xlabel="probability given", ylabel="share that is right")

    tenths = np.minimum(np.floor(probabilities * 10), 9)
    histogram.bar(tenths / 10 + 0.05, counts, width=0.09, color=COLOURS[0])
    histogram.set(xlabel="probability given", ylabel="answers", xlim=(0, 1))
    histogram.yaxis.set_major_locator(MaxNLocator(integer=True))
    return _svg(figure)


def learning_curves(curves: Mapping[str, list[dict[str, float]]]) -> str:
    """A panel for each measure, with a line for each job that has it. A job's curve is a record for each epoch."""
    recorded: set[str] = set()
    for records in curves.values():
        recorded.update(records[0])
    measures = [measure for measure in CURVE_TITLES if measure in recorded]

    figure, panels = _figure(height=2.9, columns=len(measures))
    colours = dict(zip(curves, COLOURS, strict=False))
    for panel, measure in zip(panels, measures, strict=True):
        for job, records in curves.items():
            if measure in records[0]:
                epochs = [record["epoch"] for record in records]
                values = [record[measure] for record in records]
                panel.plot(epochs, values, ".-", color=colours[job])
        panel.set(xlabel="epoch", title=CURVE_TITLES[measure])
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    _legend(figure, colours)
    return _svg(figure)


def scatter_plots(projections: Mapping[str, np.ndarray], groups: Sequence[str], colours: Mapping[str, str]) -> str:
    """A panel for each projection.

    Args:
        projections: by title, [rows, 2].
        groups: each row's group.
        colours: by group. A row whose group has none is grey, and lies beneath the others.
    """
    has_colour = [group in colours for group in groups]
    order = np.argsort(has_colour, kind="stable")
    point_colours = [colours.get(groups[row], GREY) for row in order]

    figure, panels = _figure(height=3.7, columns=len(projections))
    for panel, (title, points) in zip(panels, projections.items(), strict=True):
        x, y = points[order].T
        panel.scatter(x, y, s=9, c=point_colours, linewidths=0)
        panel.set_title(title)
        panel.set_axis_off()
    legend = dict(colours)
    if not all(has_colour):
        legend["all other classes"] = GREY
    _legend(figure, legend)
    return _svg(figure)


def densities(weights_by_title: Mapping[str, np.ndarray]) -> str:
    """A histogram and a kernel density estimate for each set of weights."""
    figure, panels = _figure(height=2.6, columns=len(weights_by_title))
    for panel, colour, (title, weights) in zip(panels, COLOURS, weights_by_title.items(), strict=False):
        panel.hist(weights, bins=40, density=True, color=colour, alpha=0.35)
        if weights.std() > 1e-6:
            density = gaussian_kde(weights.astype(float))
            grid = np.linspace(weights.min(), weights.max(), 200)
            panel.plot(grid, density(grid), color=colour)
        panel.set(title=title, xlabel="weight in the readout", ylabel="density")
    return _svg(figure)


def keyword_graph(links: Sequence[tuple[int, str, float]], groups: Sequence[str], colours: Mapping[str, str]) -> str:
    """Documents as dots and keywords as labels, joined by lines.

    Args:
        links: each a document's row, a keyword and a weight.
        groups: each row's group.
        colours: by group.
    """
    figure, [panel] = _figure(height=6)
    positions = _lay_out(links)
    for row, keyword, weight in links:
        x, y = np.transpose([positions[row], positions[keyword]])
        panel.plot(x, y, color=GREY, linewidth=0.4 + 3 * weight, zorder=1)

    box = {"boxstyle": "round,pad=0.2", "facecolor": "white", "edgecolor": GREY}
    for node, (x, y) in positions.items():
        if isinstance(node, str):
            panel.text(x, y, _short(node), ha="center", va="center", bbox=box, zorder=3)
        else:
            panel.scatter(x, y, s=45, color=colours[groups[node]], zorder=2)
    panel.set_axis_off()

    drawn = {groups[row] for row, _, _ in links}
    _legend(figure, {group: colour for group, colour in colours.items() if group in drawn})
    return _svg(figure)


def _lay_out(links: Sequence[tuple[int, str, float]]) -> dict[Any, np.ndarray]:
    """The position of each row and keyword. Nodes that no path joins lie a little further apart than any others."""
    graph: Any = networkx.Graph([(row, keyword) for row, keyword, _ in links])
    path_lengths = dict(networkx.all_pairs_shortest_path_length(graph))
    longest = max(max(lengths.values()) for lengths in path_lengths.values())
    distances = {}
    for node, lengths in path_lengths.items():
        distances[node] = {other: lengths.get(other, longest + 1) for other in graph}
    positions = networkx.kamada_kawai_layout(graph, distances)

    # Each label is lifted clear of those below it.
    keywords = [node for node in positions if isinstance(node, str)]
    keywords.sort(key=lambda keyword: positions[keyword][1])
    for lower, upper in combinations(keywords, 2):
        across, above = np.abs(positions[upper] - positions[lower])
        characters = len(_short(lower)) + len(_short(upper)) + 2
        if across < HALF_CHARACTER_WIDTH * characters and above < LABEL_HEIGHT:
            positions[upper][1] = positions[lower][1] + LABEL_HEIGHT
    return positions


def _figure(height: float, columns: int = 1) -> tuple[Figure, Any]:
    """A figure, and its row of panels."""
    figure = Figure((WIDTH, height), layout="constrained")
    [panels] = figure.subplots(1, columns, squeeze=False)
    return figure, panels


def _legend(figure: Figure, colours: Mapping[str, str]) -> None:
    dots = [Line2D([], [], marker="o", linestyle="", color=colour) for colour in colours.values()]
    names = [_short(name) for name in colours]
    # matplotlib leaves out a name that starts with "_", so the real names go in afterwards.
    placeholders = ["x" * len(name) for name in names]
    legend = figure.legend(dots, placeholders, loc="outside lower center", ncols=4)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set_text(name)


def _short(name: str) -> str:
    if len(name) > LONGEST_NAME:
        name = name[: LONGEST_NAME - 1] + "…"
    return printable(name)


def _svg(figure: Figure) -> str:
    """The figure as an element for a page: without an XML header, a date or links to other sites."""
    file = io.StringIO()
    no_metadata = dict.fromkeys(("Date", "Creator", "Format", "Type"))
    figure.savefig(file, format="svg", metadata=no_metadata)
    text = file.getvalue()
    return text[text.index("<svg") :]
