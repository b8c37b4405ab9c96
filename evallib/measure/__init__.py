"""Plans calls and makes them: probes and trials, within a budget, never twice."""

from evallib.measure.plan import announce
from evallib.measure.probes import probe_ablations, probe_queries

__all__ = ["announce", "probe_ablations", "probe_queries"]
