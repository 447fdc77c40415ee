"""The parts of beyond.py and soak.py. A module uses only those listed above it.

brokers    batonmq and FlashMQ as child processes on loopback
bench      `batonmq bench` as a child process
table      figures as text
contest    runs on fresh brokers that take turns
rates      top rates, and the most sockets
tails      latency at a fixed rate
growth     costs at three sizes
"""
