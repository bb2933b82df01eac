"""Measures Wootz against other engines. `make bench PART=name` runs the module of that name."""
