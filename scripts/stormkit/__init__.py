"""The parts of the scripts in the folder above. A module uses only those listed above it.

wire       MQTT packets to bytes and back
report     figures, violations and exit codes
flags      command-line value types
tls        TLS as a layer over bytes
link       non-blocking sockets on one epoll loop
client     a correct QoS 1 and 2 client
retained   reading and clearing retained topics
devices    connections that fight over client ids
status     the order of online messages and wills
presence   the order of batonmq's presence events
traffic    numbered messages, and the ledger of their deliveries
plan       the settings and bounds of one storm
rivalry    the storms that watch a status topic
sessions   the storm that takes over persistent sessions
process    a broker or a server as a child process
workload   the clients that outlive each crash
bulk       clients that work on whole buffers, for the figures
proxy      TCP relays that can be cut
cluster    NATS servers and nodes on loopback
journal    what the clients of a cluster storm did and saw
roamer     a client that moves between nodes
rivals     connections on different nodes that fight over client ids
observers  the order of their events, statuses and wills
crowd      all the clients of a cluster storm, and what they must find at rest
faults     what is done to nodes and NATS servers
costs      what sessions, takeovers and a death cost a cluster
"""
