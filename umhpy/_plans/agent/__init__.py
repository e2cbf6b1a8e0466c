"""An agent runs its part of a plan, one stage at a time, as the controller orders.

`service` receives offers and orders, and owns the `state`, which it saves to the disk. The
`workers` compare that state with what is running, and start each step as a `step_execution`.
"""
