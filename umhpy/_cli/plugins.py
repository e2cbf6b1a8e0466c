"""`umhpy plugins`: lists the installed plugins, and why any failed to load."""

import argparse
import json
from dataclasses import asdict

from umhpy._cli.terminal import records
from umhpy._plugin.registry import PluginRegistry


def main(arguments: argparse.Namespace) -> int:
    plugins = PluginRegistry().plugins
    if arguments.json:
        print(json.dumps({"plugins": [asdict(plugin) for plugin in plugins]}))
    else:
        rows = [
            {
                "plugin": plugin.name,
                "from": f"{plugin.distribution} {plugin.version}",
                **{kind: ", ".join(names) for kind, names in plugin.provides.items()},
                "error": plugin.error,
            }
            for plugin in plugins
        ]
        print("\n".join(records(rows)))
    return int(any(plugin.error for plugin in plugins))
