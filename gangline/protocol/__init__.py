"""Data formats that processes exchange.

The two sides may run different releases, so you may add fields but never rename or remove them.
"""
