"""Draws roofline.svg and density.svg from the reports of `bskctl bench --json`."""

import argparse
import itertools
import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

Rows = dict[str, list[dict[str, Any]]]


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "reports", nargs="+", type=Path, help="of the GEMM suites, and of a --sweep of one shape"
    )
    parser.add_argument("-o", "--output", type=Path, default=Path(), help="a folder")
    options = parser.parse_args()
    reports = [json.loads(path.read_bytes()) for path in sorted(options.reports)]
    suites: Rows = defaultdict(list)
    for report in reports:
        for suite, rows in report["suites"].items():
            suites[suite] += rows

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "bsk"})
    for name, draw in {"roofline": draw_roofline, "density": draw_density}.items():
        figure = Figure(figsize=(6.4, 4), layout="tight")
        axes = figure.add_subplot(title=reports[0]["device"])
        draw(axes, suites)
        axes.grid(alpha=0.3)
        axes.legend()
        figure.savefig(options.output / f"{name}.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
