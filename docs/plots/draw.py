"""Draws roofline.svg, density.svg and layers.svg from the reports of `bskctl bench --json`."""

import argparse
import itertools
import json
import math
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

Rows = dict[str, list[dict[str, Any]]]

PANELS_ACROSS = 3
SPEEDUPS = LogNorm(1 / 3, 3)  # the ends of the heat map's colours, with white at 1


def bytes_moved(row: dict[str, Any]) -> float:
    """The least that a case reads and writes."""
    if "shape" not in row:
        return float(row["gbps"] * row["kernel_us"] * 1e3)
    tokens, features, depth = map(int, row["shape"].split("x"))
    x_size = 1 if row["dtype"] in ("e4m3", "i8") else 2
    return float(row["weight_bytes"] + tokens * (depth * x_size + features * 2))


def draw_roofline(axes: Axes, suites: Rows) -> None:
    everything = [row for rows in suites.values() for row in rows]
    bandwidth = max(row.get("copy_gbps", 0) for row in everything) / 1e3
    rate = max(row.get("cublas_full", {}).get("tflops", 0) for row in everything)
    axes.plot(
        [1, rate / bandwidth, 1e4], [bandwidth, rate, rate], "k", label="a copy, then 16-bit cuBLAS"
    )
    for (suite, rows), marker in zip(suites.items(), itertools.cycle("os^Dv")):
        points = {
            row["tflops"] * row["kernel_us"] * 1e6 / bytes_moved(row): row["tflops"]
            for row in rows
            if "tflops" in row
        }
        if points:
            axes.scatter(list(points), list(points.values()), s=22, marker=marker, label=suite)
    axes.set(
        xscale="log",
        yscale="log",
        xlabel="useful operations a byte",
        ylabel="useful TFLOP/s (2:4 counts its zeros)",
    )


def draw_density(axes: Axes, suites: Rows) -> None:
    curves: dict[str, dict[float, float]] = defaultdict(dict)
    for row in suites["bsr"]:
        if point := row.get("tokens_8192"):
            curves[f"{row['block']}x{row['block']}"][100 * row["density"]] = (
                1 / point["time_over_cublas"]
            )
    for block, curve in curves.items():
        axes.plot(list(curve), list(curve.values()), marker="o", markersize=4, label=block)
    axes.axhline(1, color="black", linewidth=0.8)
    axes.set(xlabel="blocks stored, %", ylabel="speed-up over dense cuBLAS, 8192 tokens", ylim=0)


def draw_format(axes: Axes, rows: list[dict[str, Any]], mean: float) -> None:
    """One panel of the heat map: a format's speed-up, by layer and by number of tokens."""
    points = [key for key in rows[0] if key.startswith("tokens_")]
    speedups = [[row[point]["speedup_over_cublas"] for point in points] for row in rows]
    axes.pcolormesh(speedups, cmap="RdBu", norm=SPEEDUPS, edgecolors="white", linewidth=0.5)
    for y, line in enumerate(speedups):
        for x, speedup in enumerate(line):
            colour = "black" if 0.5 < speedup < 2 else "white"
            axes.text(
                x + 0.5, y + 0.5, f"{speedup:.2f}", ha="center", va="center", size=7, color=colour
            )
    tokens = [point.removeprefix("tokens_") for point in points]
    layers = [f"{row['model']} {row['layer']}" for row in rows]
    axes.set_xticks([x + 0.5 for x in range(len(tokens))], tokens)
    axes.set_yticks([y + 0.5 for y in range(len(layers))], layers)
    axes.tick_params(length=0, labelsize=8)
    axes.set(ylim=(len(layers), 0), frame_on=False, xlabel="tokens")
    axes.set_title(f"{rows[0]['format']}: geometric mean {mean:.2f}", size=10)


def draw_layers(device: str, suites: Rows) -> Figure:
    summaries = suites["layers_summary"]
    across = min(PANELS_ACROSS, len(summaries))
    down = math.ceil(len(summaries) / across)
    figure = Figure(figsize=(1.4 + 3.3 * across, 0.4 + 3.6 * down), layout="constrained")
    figure.suptitle(f"{device}\nspeed-up over BF16 cuBLAS: blue is faster, and red is slower")
    for index, summary in enumerate(summaries):
        axes = figure.add_subplot(down, across, index + 1)
        rows = [row for row in suites["layers"] if row["format"] == summary["format"]]
        draw_format(axes, rows, summary["speedup_over_cublas"]["geometric_mean"])
        axes.tick_params(labelleft=index % across == 0)
    return figure


def draw_chart(device: str, suites: Rows, draw: Callable[[Axes, Rows], None]) -> Figure:
    figure = Figure(figsize=(6.4, 4), layout="tight")
    axes = figure.add_subplot(title=device)
    draw(axes, suites)
    axes.grid(alpha=0.3)
    axes.legend()
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "reports",
        nargs="+",
        type=Path,
        help="of the GEMM suites, of a --sweep of one shape, or of the layers",
    )
    parser.add_argument("-o", "--output", type=Path, default=Path(), help="a folder")
    options = parser.parse_args()
    reports = [json.loads(path.read_bytes()) for path in sorted(options.reports)]
    suites: Rows = defaultdict(list)
    for report in reports:
        for suite, rows in report["suites"].items():
            suites[suite] += rows

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "bsk"})
    device = reports[0]["device"]
    figures = {}
    if any("cublas_full" in row for row in suites["bsr"]):
        figures["roofline"] = draw_chart(device, suites, draw_roofline)
    if any("tokens_8192" in row for row in suites["bsr"]):
        figures["density"] = draw_chart(device, suites, draw_density)
    if any("speedup_over_cublas" in row for row in suites["layers_summary"]):
        figures["layers"] = draw_layers(device, suites)
    if not figures:
        parser.error("there is nothing to draw; give a GPU's whole report of bsr or of layers")
    for name, figure in figures.items():
        figure.savefig(options.output / f"{name}.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
