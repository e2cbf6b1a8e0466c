"""Reading devices. Requests go out to a driver, and values come back into a tag table.

A poll takes this way: `ReadWorker` runs an `Acquisition`, which keeps a `Poller` for each interval.
The poller's `Poll` sends the requests of a `PollPlan` through the `Device`, and puts each reply
into the bridge's `TagTable`, which passes on what changed. A driver that pushes values feeds a
`Subscription` instead.

- A `Link` owns one driver object, and so one socket or serial port. Bridges with the same endpoint
  share it, one request at a time.
- A `Device` is one bridge's use of a link. It owns that bridge's error and back-off.
- `ConnectionWorker` opens the link, and checks a device that nothing else has asked for a while.

This package runs wherever the driver does: in the main process or in a child process.

What must stay true:

- Only a reply from the device makes a worker healthy. An open socket does not.
- When a device fails, all of its tags turn bad at once. A refused tag turns bad alone.
- A device that has failed goes last on its link, and a write goes first.
"""
