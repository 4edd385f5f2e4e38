"""Counters: the sums that caps are checked against, and how they are built."""
