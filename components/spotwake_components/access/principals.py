"""The people whom a stack gives access to."""

import pulumi

from spotwake_components.access.roles import Principal
from spotwake_components.home import Home
from spotwake_components.settings import PersonSettings, Settings

_FIRST_DEPLOYER = "first-deployer"


def people(settings: Settings, home: Home) -> tuple[list[Principal], list[Principal]]:
    """The operators, and the submitters who are not also operators."""
    first_id = home.first_deployer_id
    operators = {person.id: person for person in settings.operators}
    submitters = {person.id: person for person in settings.submitters if person.id not in operators}

    def listed(person: PersonSettings) -> Principal:
        former = first_id.apply(lambda first: _FIRST_DEPLOYER if first == person.id else person.id)
        return Principal(
            name=person.id,
            id=person.id,
            type=person.principal_type,
            former_name=former if operators else None,
        )

    def not_a_submitter(first: str) -> str:
        if first in submitters:
            raise pulumi.RunError(
                f"spotwake:submitters: {first} first deployed this stack, and so is its operator. "
                "Remove it from `submitters`, or set `operators`."
            )
        return first

    if operators:
        return list(map(listed, operators.values())), list(map(listed, submitters.values()))
    first_deployer = Principal(
        name=_FIRST_DEPLOYER,
        id=first_id.apply(not_a_submitter),
        type=home.first_deployer_type,
        former_name=first_id,
    )
    return [first_deployer], list(map(listed, submitters.values()))
