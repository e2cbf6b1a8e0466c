"""Reading from devices."""
