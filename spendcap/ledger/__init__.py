"""Claims, and the entries and counters that they move: the hot path and its upkeep. Private."""
