"""This module turns the people in a stack's settings into principals that can get roles."""

from collections.abc import Sequence

import pulumi

from spotwake_components.access.roles import Principal
from spotwake_components.home.resource_group import Home
from spotwake_components.settings import PersonSettings, QueueSettings, Settings

_FIRST_DEPLOYER = "first-deployer"


def people(settings: Settings, home: Home) -> tuple[list[Principal], list[Principal]]:
    """Return the operators, and the submitters who are not also operators."""
    operators = {person.id for person in settings.operators}
    submitters = {
        person.id: person for person in settings.all_submitters if person.id not in operators
    }

    def not_a_submitter(first: str) -> str:
        if first in submitters and not operators:
            raise pulumi.RunError(
                f"spotwake:submitters: {first} first deployed this stack, and so is its operator. "
                "Remove it from `submitters`, or set `operators`."
            )
        return first

    first_id = home.first_deployer_id.apply(not_a_submitter)
    return (
        _listed_or_the_first_deployer(settings.operators, home, first_id),
        [_listed(person, first_id if operators else None) for person in submitters.values()],
    )


def senders(
    queue: QueueSettings, settings: Settings, submitters: list[Principal]
) -> list[Principal]:
    """Return those of the submitters who may send to the queue."""
    listed = settings.submitters if queue.submitters is None else queue.submitters
    return [each for each in submitters if each.name in {person.id for person in listed}]


def cluster_admins(settings: Settings, home: Home) -> list[Principal]:
    return _listed_or_the_first_deployer(settings.cluster.admins, home, home.first_deployer_id)


def _listed_or_the_first_deployer(
    listed: Sequence[PersonSettings], home: Home, first_id: pulumi.Output[str]
) -> list[Principal]:
    if listed:
        return [_listed(person, first_id) for person in {each.id: each for each in listed}.values()]
    first_deployer = Principal(
        name=_FIRST_DEPLOYER,
        id=first_id,
        type=home.first_deployer_type,
        former_name=home.first_deployer_id,
        outlives_the_stack=True,
    )
    return [first_deployer]


def _listed(person: PersonSettings, first_id: pulumi.Output[str] | None) -> Principal:
    """Return the principal for a person who is listed in the settings.

    Pass `first_id`, the first deployer's object id, if they may have held the same roles by
    default. If this person is the first deployer, an alias keeps their existing role assignments.
    """
    former = None
    if first_id is not None:
        former = first_id.apply(lambda first: _FIRST_DEPLOYER if first == person.id else person.id)
    return Principal(
        name=person.id,
        id=person.id,
        type=person.principal_type,
        former_name=former,
        user_principal_name=person.user_principal_name,
        outlives_the_stack=True,
    )
