"""The Kafka output, on librdkafka, which is imported only when an output connects.

`output` turns the gateway's messages into records, and `client` runs a producer on threads of its
own. `settings` has the config keys, `properties` translates them for librdkafka, and `errors`
translates its errors back. Records are acknowledged in order, and none overtakes a refused one.
"""

from umhpy.plugin import hookimpl
from umhpy.plugins.kafka.output import KafkaOutput as _KafkaOutput


@hookimpl
def umhpy_outputs() -> dict[str, type[_KafkaOutput]]:
    return {"kafka": _KafkaOutput}
