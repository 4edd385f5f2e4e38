"""What a call costs: prices, their rates, and the arithmetic."""
