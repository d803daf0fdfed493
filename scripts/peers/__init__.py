"""The modules of bench_peers.py.

`runner`, `report`, `engines` and the `compare_*` modules need only the standard library. Each `*_peer` module
imports one baseline engine, and runs in a process of its own.
"""
