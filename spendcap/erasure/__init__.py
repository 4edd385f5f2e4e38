"""Forgetting a person. `service.py` runs the stages that `tables.py` lists, in short commits."""
