"""`figures.py load`. A module imports only those listed above it.

runner   runs a load on new brokers in turn, and takes medians
rates    top message rates, and the cost of idle connections
tails    tail latency at a fixed rate
growth   costs at three sizes
command  the command line
"""
