"""The conformance suites that plugin authors run through `umhpy.testing`.

- For a driver, `suite` runs the `checks` and those in `writing`. `driver_harness` calls the driver
  as the gateway would, and `proxy` sits between it and the real device to delay or cut replies.
- For a typed output, `outputs` has the checks. `output_harness` calls the output as the gateway
  would, and compares its target with what was written.

A check judges only what can be seen from outside the plugin. No running gateway imports this.
"""
