"""Reads a plan file into an assignment for each agent, before anything runs.

`reader` walks the file, `models` validates its keys and `steps` parses each step. `variables` fills
in `{{ name }}`, with special care in `shell` lines and in the `configs` that a plan applies.
"""
