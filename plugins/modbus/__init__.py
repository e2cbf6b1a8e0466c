"""The Modbus driver: TCP, and RTU or ASCII on a serial port or over TCP."""

from umhpy.plugin import hookimpl
from umhpy.plugins.modbus.driver import ModbusDriver as _ModbusDriver
from umhpy.plugins.modbus.simulate_step import Simulate as _Simulate


@hookimpl
def umhpy_drivers() -> dict[str, type[_ModbusDriver]]:
    return {"modbus": _ModbusDriver}


@hookimpl
def umhpy_steps() -> dict[str, type[_Simulate]]:
    return {"simulate": _Simulate}
