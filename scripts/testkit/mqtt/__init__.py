"""The MQTT client. A module imports only those listed above it.

codec       encodes and decodes packets
tls         encrypts and decrypts a byte stream
connection  non-blocking connections on one epoll loop
client      a QoS 1 and 2 session over such connections
retained    reads and writes many retained topics
bulk        sends and checks whole buffers of packets, for measurements
"""
