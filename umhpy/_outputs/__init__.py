"""Delivering the log to outputs."""
