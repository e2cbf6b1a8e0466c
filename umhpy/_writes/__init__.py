"""Writing to devices. docs/writing.md states the rules that this keeps."""
