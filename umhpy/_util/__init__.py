"""Small helpers that know nothing of workers."""
