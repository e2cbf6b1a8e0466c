"""The file output: values as JSON Lines or CSV, in a bounded series of files.

`output` is the plugin itself, `formats` turns batches into lines, and `series` appends lines to
the files and rotates them. A write returns only when its lines are on the disk.
"""

from umhpy.plugin import hookimpl
from umhpy.plugins.file.output import FileOutput as _FileOutput


@hookimpl
def umhpy_outputs() -> dict[str, type[_FileOutput]]:
    return {"file": _FileOutput}
