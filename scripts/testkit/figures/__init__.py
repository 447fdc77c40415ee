"""The commands of figures.py, one module or folder each.

`output` prints their results. `cluster_sessions` is a part of `cluster`.
"""
