"""A message as Service Bus's client hands it out."""

from types import SimpleNamespace

from azure.servicebus.amqp import AmqpMessageBodyType


def received(body, number=1, deliveries=0, reason=None, ticket=0, submitted=None):
    return SimpleNamespace(
        body=[body],
        body_type=AmqpMessageBodyType.DATA,
        application_properties={b"ticket": ticket, b"submitted": submitted}
        if ticket or submitted
        else None,
        sequence_number=number,
        delivery_count=deliveries,
        dead_letter_reason=reason,
    )
