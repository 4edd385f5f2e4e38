"""The checkout's Django project. The wheel does not ship it."""
