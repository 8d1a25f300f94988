"""Serves the functions of the script whose source is the only argument, for python_client.cpp.

A request is one JSON line on descriptor 3: `call` names a function, and the other fields are its arguments. The reply
is one line on descriptor 4.
"""

import importlib
import json
import os
import shutil
import sys
import tempfile
import types


def serve(script: types.ModuleType, call: str, needs: list[str], **arguments: object) -> object:
    """`needs` names the packages that the function imports. A function refuses bad input with PermissionError."""
    for package in needs:
        try:
            importlib.import_module(package)
        except Exception as error:
            advice = f"Run `{sys.executable} -m pip install {package}`, or name another Python in BRAID_PYTHON"
            return {"refused": f"{package} cannot be imported: {error}. {advice}"}
    try:
        return getattr(script, call)(**arguments) or {}
    except PermissionError as error:
        return {"refused": str(error)}
    except Exception as error:
        return {"failed": f"{type(error).__name__}: {error}"}


def main() -> None:
    # With -c, the current folder comes first in the path, where a folder named wandb would pass for the package.
    sys.path[:] = filter(None, sys.path)
    # The clients leave their temporary folders to exit handlers, which do not run here.
    temporary = tempfile.tempdir = tempfile.mkdtemp()
    script = sys.modules["braid_client"] = types.ModuleType("braid_client")
    exec(sys.argv.pop(), vars(script))
    for descriptor in (3, 4):
        os.set_inheritable(descriptor, False)
    with os.fdopen(3, "rb") as requests, os.fdopen(4, "w", buffering=1) as replies:
        replies.write("{}\n")
        for line in requests:
            replies.write(json.dumps(serve(script, **{"needs": []} | json.loads(line))) + "\n")
    shutil.rmtree(temporary, ignore_errors=True)
    # A client's threads and exit handlers may wait for a server that is down.
    os._exit(0)


if __name__ == "__main__":
    main()
