"""This module declares an alert that sends an email when a message is dead-lettered."""

from collections.abc import Sequence
from dataclasses import dataclass

import pulumi

from spotwake_components.queues.service_bus import ServiceBus


@dataclass(frozen=True, kw_only=True)
class DeadLetterAlertArgs:
    """These arguments name the Service Bus namespace to watch, and the addresses to email."""

    bus: ServiceBus
    emails: Sequence[str]


class DeadLetterAlert(pulumi.ComponentResource):
    """`DeadLetterAlert` is a metric alert on the count of dead letters, with its action group."""

    def __init__(
        self, name: str, args: DeadLetterAlertArgs, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        # Imported here: the module is large, and most stacks have no alert.
        from pulumi_azure_native import monitor

        super().__init__("spotwake:index:DeadLetterAlert", name, None, opts)
        home = args.bus.home
        pulumi.log.info(
            "Azure mails a code to each new address in deadLetterEmails. An address gets no alert "
            "until its code is entered, within 30 minutes.",
            self,
        )
        recipients = monitor.ActionGroup(
            home.named(name),
            resource_group_name=home.resource_group,
            location="global",
            tags=home.tags,
            enabled=True,
            group_short_name="spotwake",
            email_receivers=[
                monitor.MicrosoftCommonEmailReceiverArgs(
                    name=f"email-{index}", email_address=email, use_common_alert_schema=True
                )
                for index, email in enumerate(args.emails)
            ],
            opts=pulumi.ResourceOptions(parent=self),
        )
        self.recipients = recipients.id
        said = "A training request was dead-lettered, and will not be trained."
        watch = Watch("dead-letters", "DeadletteredMessages", "*", 0, said)
        alert_on(name, args.bus, self.recipients, watch, self)
        self.register_outputs({})


@dataclass(frozen=True)
class Watch:
    """A `Watch` gives an alert's metric, queue and threshold, and the text of its email."""

    name: str
    metric: str
    queue: str
    above: int
    description: str


def alert_on(
    name: str, bus: ServiceBus, recipients: pulumi.Input[str], watch: Watch, parent: pulumi.Resource
) -> None:
    from pulumi_azure_native import monitor

    too_many = monitor.MetricCriteriaArgs(
        name=watch.name,
        criterion_type="StaticThresholdCriterion",
        metric_namespace="Microsoft.ServiceBus/namespaces",
        metric_name=watch.metric,
        dimensions=[
            monitor.MetricDimensionArgs(name="EntityName", operator="Include", values=[watch.queue])
        ],
        time_aggregation="Maximum",
        operator="GreaterThan",
        threshold=watch.above,
    )
    monitor.MetricAlert(
        bus.home.named(name),
        resource_group_name=bus.home.resource_group,
        location="global",
        tags=bus.home.tags,
        description=watch.description,
        enabled=True,
        severity=2,
        scopes=[bus.id],
        evaluation_frequency="PT5M",
        window_size="PT15M",
        criteria=monitor.MetricAlertSingleResourceMultipleMetricCriteriaArgs(
            odata_type="Microsoft.Azure.Monitor.SingleResourceMultipleMetricCriteria",
            all_of=[too_many],
        ),
        actions=[monitor.MetricAlertActionArgs(action_group_id=recipients)],
        opts=pulumi.ResourceOptions(parent=parent),
    )
