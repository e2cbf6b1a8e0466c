"""Injects faults into a real gateway and its peers, and checks the gateway from outside.

`plant.py` starts the gateway, the PLCs and the brokers. `schedule.py` injects the faults of
`faults.py`. What the peers and the API observe is recorded in the `Ledger`, from which `checker.py`
checks the invariants at the end. docs/faults.md describes them.
"""
