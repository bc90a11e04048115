"""Draws the ratios that `make bench OUT=FILE` wrote."""

import argparse
import json
from pathlib import Path

import matplotlib.pyplot as plt

from benchmarks.arguments import new_file
from benchmarks.targets import TARGETS

_LONGEST = 1.5


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chart", description=__doc__)
    parser.add_argument("ratios", type=Path, help="The JSON file to read.")
    parser.add_argument("picture", type=new_file, help="The SVG file to write.")
    options = parser.parse_args()
    try:
        ratios = json.loads(options.ratios.read_text())
    except (OSError, ValueError) as error:
        parser.error(f"{error}. Give the file that `make bench OUT=FILE` wrote.")
    shares = {name: ratios[name] / target for name, target in TARGETS.items() if name in ratios}
    if not shares:
        parser.error(f"{options.ratios} has no ratio with a target. Run more benchmarks.")
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "gapless", "font.size": 11}
    figure, axes = plt.subplots(figsize=(7.5, 5.2), layout="constrained")
    colours = ["#2a7f62" if share >= 1 else "#c8702a" for share in shares.values()]
    lengths = [min(share, _LONGEST) for share in shares.values()]
    bars = axes.barh(list(shares), lengths, color=colours, height=0.62)
    labels = [
        f"{ratios[name]:.2f} (target {TARGETS[name]:g}{', missed' * (share < 1)})"
        for name, share in shares.items()
    ]
    axes.bar_label(bars, labels, padding=5, bbox={"facecolor": "white", "linewidth": 0, "pad": 1})
    axes.axvline(1, color="#444", linewidth=1, linestyle="--")
    axes.set(xlim=(0, max(lengths) * 1.5), xlabel=f"measured ratio / target, up to {_LONGEST}")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(options.picture, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
