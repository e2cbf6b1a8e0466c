"""The current value of every tag."""
