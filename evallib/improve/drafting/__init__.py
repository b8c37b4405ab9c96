"""Has a model draft queries, cases, checks and a golden path. `growing.py` saves the drafts."""
