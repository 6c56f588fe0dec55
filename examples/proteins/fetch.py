"""Downloads entries of the Protein Data Bank into a folder, leaving out those already there."""

import argparse
import re
import sys
from pathlib import Path

import requests

# Globins, and for contrast a few other folds and one DNA.
SAMPLE = "1mba 1b0b 3g46 1q1f 1h97 1eca 1ith 1jl7 2w72 4hhb 1cg5 1tu9 1or4 1tim 1aki 1ubi 5pti 1bna"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("entries", nargs="*", default=SAMPLE.split(), help="ids such as 4HHB")
parser.add_argument("--server", default="https://files.rcsb.org/download")
options = parser.parse_intermixed_args()

entries = " ".join(options.entries).replace(",", " ").lower().split()
if wrong := [entry for entry in entries if not re.fullmatch(r"(pdb_\w{4})?\w{4}", entry, re.ASCII)]:
    parser.error(f"not the id of an entry: {', '.join(wrong)}")

options.folder.mkdir(parents=True, exist_ok=True)
failed = False
with requests.Session() as session:
    for entry in entries:
        path = options.folder / f"{entry}.cif.gz"
        if path.exists():
            continue
        try:
            response = session.get(f"{options.server}/{path.name}", timeout=60)
            response.raise_for_status()
        except requests.RequestException as error:
            print(f"{entry}: {error}", file=sys.stderr)
            failed = True
            continue
        partial = path.with_name(f".{path.name}")  # a job leaves out hidden files
        partial.write_bytes(response.content)
        partial.replace(path)
sys.exit(failed)
