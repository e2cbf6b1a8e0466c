"""Remote editing: changing the config over HTTP or from a plan.

docs/reference/remote-editing.md has the rules.

A `draft` is a new text for one YAML file, with the tag lists that come with it. `changes/` makes
such a text from a form's changes, and `form_schemas` describes the forms.

The `editor` shows a file with its secrets replaced by `redaction`. It loads a draft, and checks it:

- `remote_edit_policy` holds for every author, and `uploads` says where a list may go.
- `maintainer_policy` adds the limits of that role. It uses `write_paths` and `stored_secrets`.

`saving` then replaces the files together, and `versions` keeps what they held before.
`created_files` removes uploaded lists once no version needs them.

Everything here blocks. Every gateway imports `saving`, `versions`, `created_files` and `draft`, so
they stay small.
"""
