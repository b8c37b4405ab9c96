"""Probing: does the agent load the skill for this request?"""

from collections.abc import Mapping, Sequence

from evallib.measure.run import Run
from evallib.store.files import restore, save
from evallib.store.iteration import Iteration
from evallib.store.records import Probe, ProbeSpec
from evallib.suite.listing import as_text
from evallib.suite.text import sentences

SHORTEST_CACHED, TOOL_TOKENS = 1_024, 900


def missing(iteration: Iteration, specs: Sequence[ProbeSpec]) -> list[ProbeSpec]:
    """The probes that were never made, or that failed."""
    saved = (restore(iteration.probe_file(spec), Probe) for spec in specs)
    return [spec for spec, probe in zip(specs, saved, strict=True) if not probe or probe.error]


def probe(run: Run, specs: Sequence[ProbeSpec], label: str) -> Mapping[str, list[Probe]]:
    def work(spec: ProbeSpec) -> None:
        save(run.iteration.probe_file(spec), run.probe(spec))

    if run.measuring:
        todo = list({spec.key: spec for spec in missing(run.iteration, specs)}.values())
        workers, warm = (
            run.workers(run.agent, batched=False),
            bool(todo) and _cacheable(run, todo[0]),
        )
        run.each(label, work, todo, workers, warm=warm)
    return run.iteration.probes(specs)


def _cacheable(run: Run, spec: ProbeSpec) -> bool:
    """Whether the tools and the listing reach the shortest prefix that the API caches."""
    return (
        not run.agent.small
        and len(as_text(spec.listing).encode()) / 3.5 + TOOL_TOKENS >= SHORTEST_CACHED
    )


def query_specs(iteration: Iteration) -> list[ProbeSpec]:
    return iteration.probe_specs(iteration.queries, iteration.repeats)


def probe_queries(run: Run) -> Mapping[str, list[Probe]]:
    """Ask each query among the rivals. Gives the probes by query."""
    run.begin("triggers")
    return probe(run, query_specs(run.iteration), "Probing")


def ablation_specs(iteration: Iteration) -> dict[str, list[ProbeSpec]]:
    """For each sentence of the description, the probes without it. Empty unless asked for."""
    parts = sentences(iteration.entry.description) if iteration.manifest.ablate else []
    return {
        sentence: iteration.probe_specs(
            iteration.queries, iteration.repeats, " ".join(parts[:at] + parts[at + 1 :])
        )
        for at, sentence in enumerate(parts)
    }


def probe_ablations(run: Run) -> dict[str, Mapping[str, list[Probe]]]:
    """Ask each query again with one sentence removed. Gives the probes by sentence and query."""
    return {
        sentence: probe(run, specs, f"Without sentence {number}")
        for number, (sentence, specs) in enumerate(ablation_specs(run.iteration).items(), 1)
    }
