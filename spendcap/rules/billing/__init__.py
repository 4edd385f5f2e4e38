"""What a tenant pays and has paid for: tariffs, credits and balances."""
