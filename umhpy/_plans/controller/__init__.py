"""The controller moves all agents through the stages together, and reports the result."""
