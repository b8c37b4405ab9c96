"""Record in, verdicts out: script checks, the judge, the golden path and behaviour cases."""
