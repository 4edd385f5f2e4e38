"""What an admin sets: tenants, plans, caps, meters, prices and keys. Private."""
