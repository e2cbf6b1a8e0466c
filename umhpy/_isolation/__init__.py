"""Running bridges in child processes, so that a driver that crashes or hangs harms no other.

A child process runs a bridge's driver, its connection worker and its read worker. It sends
every converted value to the main process, and carries out the reads and writes that it asks for.

- In the main process, `ProcessWorker` keeps a `ChildProcess` alive and within its limits. A
  `RemoteBridge` stands for each bridge in it, and a `ProxyWorker` repeats each worker's report.
- In the child, `main` starts a supervisor of its own, and `ChildService` runs the bridges.
- `RpcChannel` carries the calls between the two, in order.

What must stay true:

- The store, the filter for changes, the journal and the write worker stay in the main process, so
  a crash of the child cannot affect what they promise.
- A proxy repeats a report only if it is about the bridge's current config, and has not expired.
- The child asks the main process for permission just before it sends a write.
"""
