"""The servers that the scripts start on loopback. A module imports only those listed above it.

process  a child process with a log file; free ports
broker   batonmq and FlashMQ
proxy    TCP relays that can be cut
cluster  NATS servers and batonmq nodes
"""
