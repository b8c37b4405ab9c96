"""Against authors' labels: python -m tests.benchmarks.labels [tuning] [alone]

The probe's prompt is chosen on the TUNING repositories, and reported on all the others. The
keyword baseline is the cosine of query and description, cut where it does best on TUNING.
"""

import sys
import tempfile
from pathlib import Path

import pandas as pd
from tqdm import tqdm

from evallib.addons.local.backend import Local
from evallib.errors import InputError
from evallib.stats import wilson
from evallib.store.ledger import Ledger
from evallib.store.records import ProbeSpec
from evallib.suite import listing
from evallib.suite.find import read_suite
from evallib.suite.skill import read_skill
from evallib.suite.text import digest, language, likeness

CORPUS = Path(__file__).parents[3] / "shared" / "corpus"
TUNING = {"product-on-purpose+pm-skills": 6, "yaojingang+yao-geo-skills": 6}  # skills of each
RIVALS, MOST = 5, 12  # MOST is for each skill and label


def labelled(tuning):
    """A row a query. Rivals are the nearest siblings or, with none, the corpus's nearest skills."""
    skills = [read_skill(file) for file in sorted(CORPUS.rglob("SKILL.md"))]
    rows, taken = [], dict.fromkeys(TUNING, 0)
    for skill in sorted(skills, key=lambda skill: digest(skill.name)):
        repository = skill.folder.relative_to(CORPUS).parts[0]
        if (repository in TUNING) != tuning or skill.manual_only:
            continue
        try:
            queries = read_suite(skill).queries
        except InputError:
            continue
        if not queries or (tuning and taken[repository] == TUNING[repository]):
            continue
        taken[repository] = taken.get(repository, 0) + 1
        others = listing.eligible(listing.siblings(skill), [skill])
        others = others or listing.eligible(skills, [skill])
        rivals = listing.nearest(skill, others, listing.LARGE_BUDGET)[:RIVALS]
        for label in ("trigger", "skip"):
            for query in [q for q in queries if q.expect == label][: 6 if tuning else MOST]:
                own, *theirs = likeness(query.text, [one.description for one in (skill, *rivals)])
                rows.append((skill, rivals, query.text, label == "trigger", own, max([0, *theirs])))
    return pd.DataFrame(rows, columns=["skill", "rivals", "query", "label", "cosine", "best rival"])


def probed(table, rivals, kind=Local, model=Local.default_model, url=None):
    """The probability that the skill loads, for each row."""
    with tempfile.TemporaryDirectory() as folder:
        local, chances = kind(model, url, Ledger(Path(folder), 0, None, None)), []
        for row in tqdm(table.itertuples(), total=len(table), mininterval=60):
            entries = [listing.ListingEntry.of(one) for one in (row.skill, *row.rivals * rivals)]
            shown = listing.shown(entries, listing.LARGE_BUDGET)
            spec = ProbeSpec(query=row.query, listing=shown, target=row.skill.name, repeat=0)
            chances.append(local.probe(spec).chance(row.skill.name))
    return pd.Series(chances)


def keywords(table, rivals):
    def loads(rows, cut):
        return (rows["cosine"] > cut) & (rows["cosine"] >= rows["best rival"] * rivals)

    fitted = labelled(tuning=True)
    cut = max(fitted["cosine"], key=lambda cut: (loads(fitted, cut) == fitted["label"]).sum())
    return loads(table, cut)


def report(table, name, loads):
    right, tongue = loads == table["label"], table["query"].map(language)
    groups = [right, right[tongue == "English"], right[tongue == "Chinese"]]
    groups += [right[table["label"]], right[~table["label"]]]
    print(f"| {name} | {' | '.join(str(wilson(g.sum(), len(g))) for g in groups)} |", flush=True)


if __name__ == "__main__":
    table = labelled(tuning="tuning" in sys.argv)
    print("| Method | All | English | Chinese | Positives | Negatives |")
    for rivals, name in ((False, "alone"), (True, "among rivals"))[
        : 1 if "alone" in sys.argv else 2
    ]:
        report(table, f"keywords, {name}", keywords(table, rivals))
        report(table, f"local, {name}", probed(table, rivals) >= 0.5)
