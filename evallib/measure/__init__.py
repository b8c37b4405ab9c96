"""Plans calls and makes them: probes and trials, within a budget, never twice."""

from evallib.imports import forward_released

__getattr__ = forward_released(__name__)
