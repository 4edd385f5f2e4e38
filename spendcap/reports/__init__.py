"""Every read that sums. Nothing here locks or writes. Private."""
