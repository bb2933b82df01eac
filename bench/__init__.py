"""Measures Wootz against other engines. Run it with `make bench` or `python -m bench --help`."""
