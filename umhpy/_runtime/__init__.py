"""The supervisor, which runs a tree of workers. It knows nothing of PLCs, brokers or config files.

A config flows down the tree, from each parent to its children, and verdicts flow up. In each cycle
a worker observes, lists its children and decides. Its verdict may start one action.

- `worker`, `verdict`, `monitor`, `report` and `supervisor` are the public API. `builtin` adds what
  the gateway's own workers need.
- `Engine` owns the timer and the task that runs due cycles. `WorkerTree` is the part of it that
  the nodes share.
- A `Node` owns one worker, with its `ChildSet`, its actions, its data loop and its `Reporter`.
- `PollClock` times the polls of data loops, which run apart from the cycles.

What must stay true:

- A worker is healthy only after an observation under its current config.
- Whatever a worker raises, and however long it waits, the other workers keep their cycles.
- A stop ends by its deadline, closes every worker and leaves no task behind.
- A cycle that does not wait and changes nothing creates no task. `Node.run_cycles` is the hot path.
"""
