"""The wiring: it builds the shared services, and the tree of workers that uses them.

A config passes through this package in three steps:

1. `ConfigWorker` loads the saved files, and applies what concerns the whole gateway: secrets,
   output cursors and bridges that were removed.
2. `Instance`, the root of the tree, lists a child worker for each entry of the applied config.
3. Each `Bridge` applies its own entry: its tag table, its write queue and its child workers.

`Services` holds the objects that outlive every config. It has no behaviour, and `boot` opens and
closes it. `ConfigService` holds the loaded and the applied config. `Context` is the view of the
gateway that plugin workers, plans and HTTP routes get.

What must stay true:

- Applying is an idempotent action of a worker. If it fails half way, that worker is degraded and
  tries again. It never counts as done before its last step.
- A part of the config that has not changed stays the same object, so its workers keep running.
"""
