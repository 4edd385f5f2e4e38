"""The runners that join `outbound` to `services`."""
