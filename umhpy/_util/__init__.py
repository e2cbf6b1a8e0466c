"""Small helpers that know nothing of workers. They import nothing from the other packages.

- `text` makes text safe to show. Every reason and log line passes through `sanitize`, which masks
  the secrets that the config has registered. That list is this package's only global state.
- `errors` turns exceptions into words.
- `signal`, `priority_lock`, `backoff` and `clock` help with waiting and timing.
- `atomic_file`, `process_group` and `memory` wrap the operating system.
- `capabilities` tells which optional methods a plugin provides.
"""
