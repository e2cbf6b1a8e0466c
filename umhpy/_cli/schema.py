"""`umhpy schema`: prints the JSON Schema of the config file."""

import argparse
import json

from umhpy._config.schema import schema
from umhpy._plugin.registry import PluginRegistry


def main(_: argparse.Namespace) -> int:
    print(json.dumps(schema(PluginRegistry()), indent=2))
    return 0
