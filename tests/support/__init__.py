"""What the suites share: oracles, random programs, small models and ways to start processes."""
