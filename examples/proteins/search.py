# /// script
# dependencies = ["gemmi>=0.7", "numpy", "tmtools>=0.3"]
# ///
"""The ten structures most like a query, among PDB and mmCIF files, by TM-align.

bitdew run search.py structures/ --file query.pdb --format tsv > hits.tsv
"""

from pathlib import Path

import gemmi
import numpy as np
from tmtools import tm_align

import bitdew
from bitdew import BitdewError, Job, task
from bitdew.combiners import top_k

MIN_RESIDUES = 20
CARBON = gemmi.Element("C")  # calcium is named CA too


def backbone(path):
    """The name and the alpha carbons of the first protein chain of the first model, if any."""
    if not path.stat().st_size:
        raise ValueError("unreadable: it is empty")
    try:
        structure = gemmi.read_structure(str(path), format=gemmi.CoorFormat.Detect)
    except (RuntimeError, ValueError, IndexError, OSError) as error:
        cause = str(error).partition("\n")[0].replace(str(path), path.name)
        raise ValueError(f"unreadable: {cause}") from None
    if not len(structure) or not structure[0].count_atom_sites():
        raise ValueError("unreadable: it has no atoms")
    structure.setup_entities()
    structure.remove_alternative_conformations()
    for chain in structure[0]:
        atoms = (residue.find_atom("CA", "*", CARBON) for residue in chain.get_polymer())
        positions = [atom.pos.tolist() for atom in atoms if atom]
        if len(positions) >= MIN_RESIDUES:
            return chain.name, np.array(positions)
    return None


@bitdew.cached
def query():
    # `skip_bad` lets a BitdewError through, so a bad query fails the job instead of every record.
    path = Path(Path(task.params.get("query", "query.pdb")).name)
    if not path.exists():
        raise BitdewError(f"there is no side file {path}: give --file PATH --param query=PATH")
    try:
        found = backbone(path)
    except ValueError as error:
        raise BitdewError(f"the query {path} is {error}") from None
    if not found:
        raise BitdewError(f"the query {path} has no protein chain of {MIN_RESIDUES} residues")
    return found[1]


def compare(path):
    ours = query()
    if not (found := backbone(path)):
        task.count("files without a protein chain")
        print(f"{task.source} has no protein chain")  # for `bitdew logs`
        return
    chain, theirs = found
    # TM-align works on coordinates alone, and wants the sequences only to print them.
    aligned = tm_align(ours, theirs, "X" * len(ours), "X" * len(theirs))
    task.count("structures compared")
    yield "hits", [(aligned.tm_norm_chain1, task.source, aligned.rmsd, chain, len(theirs))]


def rows(_, values):
    for score, file, *details in next(values):
        yield file, (score, *details)


job = Job(
    map=compare,
    combine=top_k(int(task.params.get("top", 10))),
    reduce=rows,
    read="files",
    partitions=1,  # there is one key
    skip_bad=100_000,  # each skipped file is named in the job's summary, with the cause
)
