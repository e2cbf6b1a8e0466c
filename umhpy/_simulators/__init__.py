"""The simulated production line of `umhpy demo` and of the plan step `simulate_line`.

The line has four machines, which a gateway reads over real sockets on this computer: a press, an
oven and a belt (Modbus TCP), and a robot arm (OPC UA). Their values are functions of the time.

- `line` starts the machines, and writes the config that reads them.
- `press` is the one machine with state: it runs only while its permit register is set.
- `permits` stands for the outside system that keeps renewing that permit through the gateway.
- `opcua_server` serves the arm. The Modbus server belongs to the Modbus plugin.

A machine that is "broken" keeps its connections open and answers nothing, as a hung PLC does.
Nothing here is imported by a gateway unless a plan runs `simulate_line` on it.
"""
