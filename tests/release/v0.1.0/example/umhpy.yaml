version: 1
name: edge1
location: acme
bridges:
  mixer:
    protocol: example
    connection: {host: 127.0.0.1, port: 7010}
    tags:
      uptime: uptime
      speed: {address: speed, scale: 60, unit: rpm}
      setpoint: {address: setpoint, write: {mode: hold, min: 0, max: 100}}
