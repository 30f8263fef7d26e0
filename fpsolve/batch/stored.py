"""A finished task of either kind as one entry of the store, and back."""

from fpsolve.batch.studies import STUDIES
from fpsolve.journal import Tree
from fpsolve.output.results import Results
from fpsolve.output.studies import Study
from fpsolve.parallel import Comm
from fpsolve.problem.problem import Problem
from fpsolve.storage import records
from fpsolve.tasks.setting import Setting


def pack_task(results: Results, name: str) -> Tree:
    if name in STUDIES:
        from fpsolve.storage.studies import pack_study  # most runs have none

        found = pack_study(results.studies[name].found)
    else:
        found = records.pack(results, name)
    return {"found": found, "shortfall": results.shortfalls.get(name)}


def restore_task(
    results: Results, name: str, tree: Tree, problem: Problem | None, comm: Comm
) -> None:
    if name in STUDIES:
        from fpsolve.storage.studies import unpack_study

        results.studies[name] = Study.of(unpack_study(name, tree["found"], problem, comm))
    else:
        assert problem is not None
        records.restore(results, name, tree["found"], Setting.of(problem, comm))
    if tree["shortfall"]:
        results.shortfalls[name] = tree["shortfall"]
