"""The clients, checks and faults for a cluster. A module imports only those listed above it.

logged_report   a report with a log of what the clients did and received
context         what all the clients share
roaming_client  a client that moves between nodes
devices         connections on different nodes that compete for client ids
observers       checks the order of their presence events, statuses and wills
waves           devices that all reconnect at once
workload        all the clients, and the checks at the end of a round
faults          the faults that are injected into nodes and NATS servers
"""
