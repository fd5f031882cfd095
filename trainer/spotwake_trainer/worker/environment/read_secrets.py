"""This module reads the secrets that a request asks for, from the stack or its Key Vault."""

from collections.abc import Callable, Iterable

from azure.core.exceptions import AzureError

from spotwake.azure import key_vault
from spotwake.azure.credentials import sign_in
from spotwake.azure.errors import first_line, is_outage
from spotwake.azure.retry import Retry
from spotwake_trainer.worker.config import WorkerConfig

_OUTAGE_SECONDS = 60


class MissingSecretError(Exception):
    """A request asks for a secret that the stack lacks, or that the worker cannot read."""

    def __init__(self, reason: str, *, final: bool) -> None:
        super().__init__(reason)
        self.final = final
        """This is true if another attempt would fare no better."""


def read_secrets(
    config: WorkerConfig, names: Iterable[str], check: Callable[[], None]
) -> dict[str, str]:
    """Return each secret's value. `check` is called during an outage, and can raise to give up."""
    return {
        name: _from_the_vault(name, config.vault_secrets[name], check)
        if name in config.vault_secrets
        else _from_the_stack(name, config)
        for name in names
    }


def _from_the_stack(name: str, config: WorkerConfig) -> str:
    try:
        return (config.secrets / name).read_bytes().decode()
    except FileNotFoundError:
        reason = f"the stack has no secret {name}; set spotwake:secrets.{name} and run `pulumi up`"
        raise MissingSecretError(reason, final=True) from None


def _from_the_vault(name: str, url: str, check: Callable[[], None]) -> str:
    retry = Retry(seconds=_OUTAGE_SECONDS, when=is_outage, check=check)
    try:
        return retry(f"read the secret {name}", lambda: key_vault.read_secret(url, sign_in()))
    except AzureError as error:
        raise MissingSecretError(
            f"the secret {name} could not be read from {url} ({first_line(error)}); check that it "
            "is there and enabled, and that the vault's firewall admits the cluster",
            final=getattr(error, "status_code", None) == 404,
        ) from None
