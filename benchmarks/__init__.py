"""Compares umhpy with other gateways, under the same load. Run `python -m benchmarks`.

A *row* is one comparison, in `rows/`. Each *side* of a row is one program under one load, and each
run of a side gives a *sample* of figures. A *target* limits umhpy's figure, or its ratio to the
best *baseline*. README.md in this folder describes the methods.
"""
