"""Uploads files to the Hugging Face Hub, for upload.cpp, which chooses them."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

# The client would wait forever for a server that has stopped answering.
SILENCE_SECONDS = 120


@contextmanager
def hub() -> Iterator[Any]:
    """Gives the client, and turns the errors that trying again would not mend into refusals."""
    import huggingface_hub
    from huggingface_hub.errors import HfHubHTTPError, HFValidationError, OfflineModeIsEnabled

    if not huggingface_hub.get_token():
        raise PermissionError("there is no token for the hub. Set HF_TOKEN, or run `hf auth login`")
    huggingface_hub.get_session().timeout = SILENCE_SECONDS
    try:
        yield huggingface_hub.HfApi(library_name="braid")
    except (HFValidationError, OfflineModeIsEnabled) as error:
        raise PermissionError(error) from error
    except HfHubHTTPError as error:
        if error.response.status_code == 401:
            raise PermissionError("the hub refused the token (401). Set HF_TOKEN, or run `hf auth login`") from error
        if error.response.status_code in (400, 403, 404):
            raise PermissionError(f"the hub refused: {error}") from error
        raise


def open_repository(repository: str, private: bool) -> dict[str, Any]:
    """Creates the repository if it is new, and checks that it may take the model."""
    with hub() as api:
        full_name = api.create_repo(repository, private=private, exist_ok=True).repo_id
        info = api.model_info(full_name)
        if private and not info.private:
            raise PermissionError(f"{full_name} is public. To publish the model there, add --hub-private-repo false")
        # create_repo accepts a repository that the token can only read. Older clients cannot ask for more.
        if "write" in inspect.signature(api.auth_check).parameters:
            api.auth_check(full_name, write=True)
        return {"name": full_name, "private": info.private, "files": [file.rfilename for file in info.siblings or []]}


def upload(repository: str, private: bool, folder: str, files: list[str], replaced: list[str]) -> dict[str, Any]:
    """Adds the files, and removes the repository's other files that match a pattern in `replaced`, in one commit."""
    from huggingface_hub import CommitOperationAdd, CommitOperationDelete

    opened = open_repository(repository, private)
    removed = [name for name in opened["files"] if name not in files and any(fnmatch(name, old) for old in replaced)]
    operations = [CommitOperationAdd(name, Path(folder, name)) for name in files]
    operations += [CommitOperationDelete(name) for name in removed]
    with hub() as api:
        api.create_commit(opened["name"], operations, commit_message="Upload the model with Braid")
        return {"url": f"{api.endpoint}/{opened['name']}", "private": opened["private"], "removed": removed}
