"""The plugins that come with umhpy. Like any other, they use only its public API.

The exceptions are `opcua` and `sparkplug`, which import their own codecs from the Rust core.
"""
