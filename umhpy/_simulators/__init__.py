"""A simulated production line."""
