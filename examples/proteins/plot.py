"""Draws the hits of search.py, from its output in `--format tsv`."""

import argparse
from pathlib import Path

from matplotlib.figure import Figure

SAME_FOLD = 0.5

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("hits", type=Path, help="the saved output, or the folder of -o")
parser.add_argument("picture", type=Path, help="such as hits.png or hits.svg")
options = parser.parse_args()

parts = sorted(options.hits.glob("part-*")) if options.hits.is_dir() else [options.hits]
hits = [line.split("\t") for part in parts for line in part.read_text("utf-8").splitlines()]
if not hits or any(len(hit) != 5 for hit in hits):
    parser.error(f"{options.hits} holds no hits in --format tsv")
files, scores, deviations, chains, _ = zip(*hits, strict=True)

figure = Figure((7, 1.2 + 0.3 * len(hits)), layout="constrained")
axes = figure.subplots()
names = [f"{Path(file).name}, {chain}" for file, chain in zip(files, chains, strict=True)]
bars = axes.barh(range(len(hits)), list(map(float, scores)), tick_label=names)
axes.bar_label(bars, [f"RMSD {float(each):.1f} Å" for each in deviations], padding=4)
axes.axvline(SAME_FOLD, color="k", linestyle=":")
axes.set(xlim=(0, 1.25), xticks=[0, 0.25, 0.5, 0.75, 1])
axes.set(xlabel=f"TM-score by the query's length (above {SAME_FOLD}: the same fold)")
axes.invert_yaxis()
figure.savefig(options.picture)
