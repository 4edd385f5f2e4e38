"""Credits, balances and the ends of statements, as they are stored."""
