"""Reads tag lists as people save them: CSV, TSV and xlsx. See docs/reference/tag-lists.md.

A list goes from bytes to the keys of its tags, which `_config/tags.py` then validates exactly like
tags in the YAML file:

- `sheets` and `xlsx` turn the bytes into rows of text, and find the header row. Before that,
  they and `xlsx_size` count the file against the limits that `budget` keeps.
- `formats` has a plugin make or change those rows if the file is the export of another tool, and
  `documents` parses JSON and XML for it.
- `columns` works out what each heading means, and `units_row` finds a second header row.
- `settings_check`, `selection` and `numbering` apply the settings of `tags_file`.
- `cells` and `numbers` convert single cells, and `rows` combines a row's cells into tag keys.
- `ambiguities` finds what could be misread and shows only in a whole column, and
  `suspicions` what is less likely to be, and gets only a warning.
- `reader` runs these steps, and sorts each row into tags, problems or notes. It takes a run of
  ordinary rows column by column, and any other row on its own. A test compares the two ways.
- `export` writes a list, for `umhpy browse --write`.

A driver adds the columns of its protocol through `TagListColumn`. Nothing is guessed: a column or
cell that could change a value is either understood or refused, and whatever is ignored gets a note.
"""
