"""Plans calls and makes them: probes and trials, within a budget, never twice."""

from evallib.measure.plan import announce
from evallib.measure.probes import probe_ablations, probe_queries
from evallib.measure.trials import attempt_cases

__all__ = ["announce", "attempt_cases", "probe_ablations", "probe_queries"]
