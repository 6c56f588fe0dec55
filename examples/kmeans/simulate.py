"""Prints made-up points in the plane as CSV, around a few random centres."""

import argparse
import sys

import numpy as np

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--points", type=int, default=100_000)
parser.add_argument("-k", type=int, default=5)
parser.add_argument("--seed", type=int, default=0)
given = parser.parse_args()

random = np.random.default_rng(given.seed)
points = random.normal(random.choice(random.uniform(0, 30, (given.k, 2)), given.points))
np.savetxt(sys.stdout, points, "%.4f", ",", header="x,y", comments="")
