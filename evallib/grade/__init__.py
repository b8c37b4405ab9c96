"""Record in, verdicts out: script checks, the judge, the golden path and behaviour cases."""

from evallib.imports import forward_released

__getattr__ = forward_released(__name__)
