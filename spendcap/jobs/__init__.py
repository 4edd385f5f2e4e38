"""Fetches, crawls and judge calls, from their submission to a worker's last turn. Private."""
