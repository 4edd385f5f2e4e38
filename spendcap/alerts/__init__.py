"""Where alerts go, and getting them there. Private."""
