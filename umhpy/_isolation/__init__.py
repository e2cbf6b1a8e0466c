"""Running bridges in child processes.

A child has a bridge's driver, and its connection and read workers. The store, the filter, the
journal and the write flow stay in the main process, so a crash cannot touch what they promise.
"""
