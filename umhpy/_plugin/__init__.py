"""What plugins are written against. `umhpy.plugin` exports the public names.

A plugin hands classes to the gateway through the `hooks`, and the `registry` loads them. The
gateway creates the instances and owns timing, retries and health.

- `driver` is the API of a protocol, with `tag`, `tag_list` and `writing` for its config and
  `errors` for its failures. `blocking` and `thread` adapt libraries that block.
- `output` and `typed_output` are the APIs of outputs, and `data` has the typed values.
- `step` is the API of a plan's steps, and `context` that of workers.
- `model` is the base of all config models. `names` maps names to topic levels, and `encoding`
  converts a value for writing.
- `program/` is the built-in worker type that runs an external program.

Public names, arguments and defaults are only ever added to. A plugin that fails to load affects
only the config entries that use it.
"""
