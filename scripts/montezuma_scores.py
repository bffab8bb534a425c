"""Draws DQN-SIL's scores, from the table in docs/results.md, beside published ones.

python scripts/montezuma_scores.py
"""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"
MILLIONS = (0.5, 1, 2, 4)
STYLES = {"`cts`": ("DQN-SIL with CTS, each seed", "C0"), "none": ("With no bonus, each seed", "C3")}
# Means over seeds, from the scores in github.com/danijar/dreamerv3 and github.com/google/dopamine.
PUBLISHED = {"DreamerV3, best release": {1: 233, 4: 2484, 10: 2514}, "Rainbow": {1: 0, 4: 3, 10: 500}}


def seeds():
    """Each row's bonus, and its score by millions of steps."""
    text = (DOCS / "results.md").read_text("utf-8").partition("\n## DQN-SIL\n")[2].partition("\n##")[0]
    for bonus, cells in re.findall(r"^\| (`cts`|none) \| \d[^|]* \|(.*)\|$", text, re.MULTILINE):
        scores = zip(MILLIONS, cells.split("|"), strict=False)
        yield bonus, {steps: float(cell.replace(",", "")) for steps, cell in scores if cell.strip()}


if __name__ == "__main__":
    figure = Figure((6.4, 3.4), layout="constrained")
    axes = figure.subplots()
    lines = {}
    for bonus, scores in seeds():
        label, colour = STYLES[bonus]
        [lines[label]] = axes.plot(scores.keys(), scores.values(), "o-", color=colour, ms=5, zorder=3)
    for (label, scores), style in zip(PUBLISHED.items(), ("s--", "^:"), strict=True):
        [lines[label]] = axes.plot(scores.keys(), scores.values(), style, color="grey", ms=4)
    axes.set(xscale="log", xlabel="Millions of steps", ylabel="Mean score", title="Montezuma's Revenge")
    axes.set_xticks([0.5, 1, 4, 10], ["0.5", "1", "4", "10"])
    axes.minorticks_off()
    axes.legend(lines.values(), lines.keys(), loc="center right", frameon=False, fontsize="small")
    figure.savefig(DOCS / "images" / "montezuma_scores.png", dpi=110)
