"""Draws each runtime's speed relative to ONNX Runtime, from the JSON that compare.py writes."""

import argparse
import json
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from harness.engines import REFERENCE
from harness.report import ratio

COLOURS = {"sardonyx": "#b5432a", "openvino": "#4c78a8", "mnn": "#a9a9a9"}


def draw(results: dict) -> Figure:
    thread_counts = sorted({row["threads"] for row in results["speed"]})
    names = list(dict.fromkeys(row["name"] for row in results["speed"]))
    engines = [engine for engine in results["engines"] if engine != REFERENCE]
    height = 0.8 / len(engines)
    size = (3 + 3.5 * len(thread_counts), 1.4 + 0.15 * (len(engines) + 0.5) * len(names))
    figure = Figure(figsize=size, layout="constrained")
    panels = figure.subplots(1, len(thread_counts), sharex=True, sharey=True, squeeze=False)[0]
    for panel, threads in zip(panels, thread_counts, strict=True):
        rows = [row for row in results["speed"] if row["threads"] == threads]
        for index, engine in enumerate(engines):
            speeds = [ratio(row["engines"], REFERENCE, engine) or 0 for row in rows]
            places = [names.index(row["name"]) - 0.4 + (index + 0.5) * height for row in rows]
            bars = panel.barh(places, speeds, height, color=COLOURS[engine], label=engine)
            panel.bar_label(
                bars, [f"{speed:.2f}" if speed else "failed" for speed in speeds], padding=2, size=7
            )
        panel.axvline(1, color="black", linewidth=0.8)
        panel.set(title=f"{threads} thread{'s' * (threads > 1)}", xlabel="Speed, with ONNX Runtime as 1")
        panel.spines[["top", "right"]].set_visible(False)
        panel.margins(x=0.1)
    panels[0].set(yticks=range(len(names)), yticklabels=names, ylim=(len(names) - 0.5, -0.5))
    figure.legend(
        *panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=len(engines), frameon=False
    )
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("chart", type=Path, help="the .svg or .png file to write")
    arguments = parser.parse_args()
    # Keeps the SVG small, and the same for the same results.
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "sardonyx", "text.parse_math": False})
    draw(json.loads(arguments.results.read_bytes())).savefig(arguments.chart, metadata={"Date": None})


if __name__ == "__main__":
    main()
