"""Turns saved trials into verdicts.

`trials` picks what to grade, and `grader` grades one trial. It calls `checks` and `script` for the
checks that need no model, `judge` for sentences, and `golden_path` for the skill's steps.
"""
