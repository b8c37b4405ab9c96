"""Makes probes. A probe puts one query to the agent, and records which skills it loads."""

from collections.abc import Sequence

from evallib.backends.models import tokens
from evallib.measure.run import Run
from evallib.store.iteration import Iteration
from evallib.store.records import Probe, ProbeSpec
from evallib.suite.listing import as_lines

TOOL_TOKENS = 900


def missing(iteration: Iteration, specs: Sequence[ProbeSpec]) -> list[ProbeSpec]:
    """Give the probes that were never made, or that failed, each once."""
    distinct = {spec.key: spec for spec in specs}.values()
    return [spec for spec in distinct if iteration.cached_probe(spec).is_missing]


def probe(run: Run, specs: Sequence[ProbeSpec], label: str) -> None:
    """Make and save those of these probes that are missing. `label` names the progress bar."""

    def work(spec: ProbeSpec) -> None:
        run.iteration.cached_probe(spec).write(run.probe(spec))

    if run.measuring and (todo := missing(run.iteration, specs)):
        shortest = run.agent.traits.shortest_cached
        warm = shortest is not None and tokens(as_lines(todo[0].listing)) + TOOL_TOKENS >= shortest
        run.each(label, work, todo, run.workers(run.agent, choices=True), warm=warm)


def probe_queries(run: Run) -> dict[str, list[Probe]]:
    """Ask each query among the rivals. Gives the probes by query."""
    run.begin("triggers")
    probe(run, specs := run.iteration.query_specs(), "Probing")
    return run.iteration.probes(specs)


def probe_ablations(run: Run) -> dict[str, dict[str, list[Probe]]]:
    """Ask each query again with one sentence removed. Gives the probes by sentence and query."""
    found = {}
    for number, (sentence, rest) in enumerate(run.iteration.ablations().items(), 1):
        probe(run, specs := run.iteration.query_specs(rest), f"Without sentence {number}")
        found[sentence] = run.iteration.probes(specs)
    return found
