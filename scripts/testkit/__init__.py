"""The code that the scripts share. A part imports only the parts listed above it.

It uses only Python's standard library and none of the broker's code, so that a bug in the broker
cannot hide itself from the checks.

report         figures, violations and exit codes
flags          command-line value types
mqtt           the MQTT client
servers        brokers and NATS servers as child processes, and the TCP proxy
bench          `batonmq bench` as a child process
storm          the clients and checks of storm.py and crash_loop.py
cluster_storm  the clients, checks and faults of cluster_storm.py
figures        the commands of figures.py
"""
