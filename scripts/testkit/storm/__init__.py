"""The clients and checks for one broker. A module imports only those listed above it.

devices         connections that compete for client ids
status          checks the order of online messages and wills
presence        checks the order of batonmq's presence events
traffic         numbered messages, and the check of their delivery
plan            the settings and limits of one storm
takeovers       the storms that watch status topics
sessions        the storm that takes over persistent sessions
crash_workload  the clients of the crash loop
"""
