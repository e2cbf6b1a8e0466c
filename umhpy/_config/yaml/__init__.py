"""The config's YAML: parsing with line numbers, environment variables and included files."""
