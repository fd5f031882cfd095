"""This module reads the Hugging Face hub. Import it once huggingface_hub has been provided."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path
from tempfile import TemporaryDirectory

from huggingface_hub import HfApi, RepoFile, errors

from spotwake.errors import SpotwakeError
from spotwake.model.inputs.sources import HubSource

_THE_TOKEN = "list HF_TOKEN under `secrets`, with the token of an account that has access"


class Repository:
    """A repository on the hub. Refusals raise SpotwakeError, and outages the library's errors."""

    def __init__(self, source: HubSource) -> None:
        self._source = source
        # With False, the library looks for no token by itself.
        self._api = HfApi(token=os.environ.get("HF_TOKEN", "").strip() or False)

    def newest_commit(self) -> str:
        source = self._source
        with self._explaining_a_refusal():
            info = self._api.repo_info(
                source.repo, repo_type=source.kind, revision=source.revision, timeout=60
            )
        if not info.sha:
            raise SpotwakeError("the hub names no commit for it; check HF_ENDPOINT")
        return info.sha

    def sizes(self, commit: str) -> dict[str, int]:
        """Return file sizes by path in the repository, for at least the source's files."""
        path = self._source.path
        with self._explaining_a_refusal():
            try:
                return self._list(commit, path, recursive=True)
            except errors.EntryNotFoundError:  # only a folder can be listed
                return self._list(commit, path.rpartition("/")[0], recursive=False)

    def download(self, commit: str, path: str, target: Path) -> None:
        source = self._source
        # The library writes metadata files beside the file, which are no part of the input.
        with TemporaryDirectory(dir=target.parent) as staging, self._explaining_a_refusal():
            file = self._api.hf_hub_download(
                source.repo, path, repo_type=source.kind, revision=commit, local_dir=staging
            )
            Path(file).replace(target)

    def _list(self, commit: str, folder: str, *, recursive: bool) -> dict[str, int]:
        source = self._source
        found = self._api.list_repo_tree(
            source.repo, folder, recursive=recursive, revision=commit, repo_type=source.kind
        )
        return {each.path: each.size for each in found if isinstance(each, RepoFile)}

    @contextmanager
    def _explaining_a_refusal(self) -> Iterator[None]:
        try:
            yield
        except (errors.HfHubHTTPError, errors.LocalEntryNotFoundError) as error:
            # The library wraps some HTTP errors of a download in LocalEntryNotFoundError.
            reply = error if isinstance(error, errors.HfHubHTTPError) else error.__cause__
            if why := self._why_refused(reply):
                raise SpotwakeError(why) from None
            raise

    def _why_refused(self, error: BaseException | None) -> str | None:
        source = self._source
        match error:
            case errors.GatedRepoError():
                return f"the {source.kind} is gated. Accept its terms on the hub, and {_THE_TOKEN}"
            case errors.RepositoryNotFoundError():
                prefix = ", which for a data set begins with hf://datasets/"
                return (
                    f"there is no {source.kind} {source.repo}, or it is private. Check the address"
                    f"{prefix if source.kind == 'model' else ''}, or {_THE_TOKEN}"
                )
            case errors.RevisionNotFoundError():
                return "it has no such revision. Check it, and write a / in a branch's name as %2F"
            case errors.EntryNotFoundError():
                return "there is nothing at that address"
            case errors.HfHubHTTPError(response=reply) if reply.status_code in (
                HTTPStatus.UNAUTHORIZED,
                HTTPStatus.FORBIDDEN,
            ):
                said = error.server_message or reply.reason_phrase
                return f"the hub refused it ({said}). Check the address, or {_THE_TOKEN}"
        return None
