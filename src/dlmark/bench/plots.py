"""Drawing a `Plot`, or `Panels` of them."""

import io
from typing import Any

from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from dlmark.bench.results import Estimate

_MARKERS = "osD^vPX*<"


def draw(block: dict[str, Any]) -> str:
    """As SVG."""
    plots = block.get("plots", [block])
    labels = list(dict.fromkeys(label for plot in plots for label in plot["series"]))
    if has_panels := block["kind"] == "panels":
        figure = Figure(figsize=(max(7, 3.6 * len(plots)), 4), layout="constrained")
    else:
        figure = Figure(figsize=(8, max(3.8, 0.2 * len(labels) + 0.4)), layout="constrained")
    handles: dict[str, Any] = {}
    for axes, plot in zip(figure.subplots(1, len(plots), squeeze=False)[0], plots, strict=True):
        handles |= _draw_on(axes, plot, labels)
        if has_panels:
            axes.set_title(plot["title"], fontsize="medium", loc="left")
    figure.legend(
        handles.values(),
        [label.replace("$", r"\$") for label in handles],
        loc="outside lower center" if has_panels else "outside right upper",
        ncols=min(len(plots), 3) if has_panels else 1,
        fontsize="small",
        frameon=False,
    )
    image = io.StringIO()
    figure.savefig(image, format="svg", metadata={"Date": None})
    return image.getvalue()


def _draw_on(axes: Axes, plot: dict[str, Any], labels: list[str]) -> dict[str, Any]:
    """What stands for each series in the legend. A series has the look of its place in `labels`."""
    # First, because setting a scale resets the ticks.
    axes.set(
        xscale="log" if plot["log_x"] else "linear", yscale="log" if plot["log_y"] else "linear"
    )
    handles: dict[str, Any] = {}
    for label, points in plot["series"].items():
        if not points:
            continue
        xs, ys = zip(*points, strict=True)
        (x, x_error), (y, y_error) = _with_errors(xs), _with_errors(ys)
        colour = colormaps["tab10"]((number := labels.index(label)) % 10)
        if plot["style"] == "steps":
            handles[label] = axes.fill_between(x, y, step="mid", alpha=0.5, color=colour)
        else:
            marker = _MARKERS[number % len(_MARKERS)]
            look: dict[str, Any] = {"marker": marker, "markersize": 5, "color": colour}
            look |= {
                "elinewidth": 0.7,
                "ecolor": (colour, 0.25),
                "zorder": 3 - number / len(labels),
            }
            handles[label] = axes.errorbar(x, y, y_error, x_error, **look)[0]
        if isinstance(ys[0], Estimate) and ys[0].is_share and not plot["log_y"]:
            axes.yaxis.set_major_formatter(PercentFormatter(1))
            axes.update_datalim([(x[0], 0), (x[0], 1)])
        if isinstance(xs[0], int) and not plot["log_x"]:
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel=plot["x_label"], ylabel=plot["y_label"])
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.2)
    return handles


def _with_errors(values: tuple[Any, ...]) -> tuple[list[float], list[list[float]] | None]:
    if not isinstance(values[0], Estimate):
        return list(values), None
    below = [max(0, point.value - point.low) for point in values]
    above = [max(0, point.high - point.value) for point in values]
    return [point.value for point in values], [below, above]
