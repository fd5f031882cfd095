"""This module declares the maintenance windows in which AKS may replace nodes."""

import pulumi
from pulumi_azure_native import containerservice as aks

from spotwake_components.cluster.base import Aks
from spotwake_components.settings import ClusterSettings


def maintenance_windows(cluster: Aks, settings: ClusterSettings) -> list[pulumi.Resource]:
    """Declare the weekly windows for node image upgrades and, if enabled, Kubernetes upgrades.

    Without a window, AKS reimages nodes at any hour, and does not drain Spot nodes first.
    """
    schedules = {"node-os": "aksManagedNodeOSUpgradeSchedule"}
    if settings.upgrade_channel not in (None, "none"):
        schedules["upgrade"] = "aksManagedAutoUpgradeSchedule"
    window = settings.maintenance_window
    weekly = aks.WeeklyScheduleArgs(
        day_of_week=window.day_of_week, interval_weeks=window.interval_weeks
    )
    declared: list[pulumi.Resource] = []
    for purpose, schedule in schedules.items():
        configuration = aks.MaintenanceConfiguration(
            f"{cluster.name}-{purpose}",
            resource_group_name=cluster.resource_group,
            resource_name_=cluster.cluster_name,
            config_name=schedule,
            maintenance_window=aks.MaintenanceWindowArgs(
                schedule=aks.ScheduleArgs(weekly=weekly),
                start_time=window.start_time,
                utc_offset=window.utc_offset,
                duration_hours=window.duration_hours,
            ),
            opts=pulumi.ResourceOptions(
                parent=cluster,
                depends_on=list(declared),
                deleted_with=cluster.created,
                ignore_changes=["maintenanceWindow.startDate", "maintenanceWindow.notAllowedDates"],
            ),
        )
        declared.append(configuration)
    return declared
