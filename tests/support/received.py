"""A message as Service Bus's client hands it out."""

from types import SimpleNamespace

from azure.servicebus.amqp import AmqpMessageBodyType


def received(body, number=1, deliveries=0, reason=None, properties=None):
    return SimpleNamespace(
        body=[body],
        body_type=AmqpMessageBodyType.DATA,
        application_properties=properties,
        sequence_number=number,
        delivery_count=deliveries,
        dead_letter_reason=reason,
    )


def as_received(properties):
    """Return application properties as the client hands them out, with bytes in place of text."""
    return {
        key.encode(): value.encode() if isinstance(value, str) else value
        for key, value in properties.items()
    }
