"""The editors of a suite's queries and cases, for JupyterLab.

The modules named `…_state` hold what the author has typed and chosen, and have no widgets.
"""
