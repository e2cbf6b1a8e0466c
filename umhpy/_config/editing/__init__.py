"""Remote editing: changing the config over HTTP or from a plan. docs/http.md has the rules.

The `editor` shows a file with its secrets replaced by `redaction`, checks a new text against the
`remote_edit_policy`, saves it, and keeps the old text in `versions`. Everything here blocks.
"""
