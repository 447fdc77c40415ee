"""The commands of figures.py, one module or folder each.

`output` prints their results. The `cluster_*` modules are parts of `cluster`.
"""
