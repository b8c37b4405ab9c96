"""Plans calls and makes them: probes and trials, within a budget, never twice."""
