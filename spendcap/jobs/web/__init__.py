"""Fetching and crawling pages. No Django: spend goes through a `Spender`."""
