"""An agent runs its part of a plan, one stage at a time, as the controller orders."""
