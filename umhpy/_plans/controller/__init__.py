"""The controller moves all agents through the stages together, and reports the result.

`launch` sets up or resumes a run. The `workers` send orders over the `transports`, and advance the
`run_state` when every agent has finished a stage. `report` turns the result into JSON and JUnit
XML.
"""
