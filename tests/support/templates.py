"""The copies of public chat templates that TRL ships."""

import importlib.util
import re
from pathlib import Path

TRL_TEMPLATES = Path(importlib.util.find_spec("trl").origin).with_name("chat_templates")


def trl_template(name):
    return (TRL_TEMPLATES / f"{name}.jinja").read_text()


def trl_template_names(pattern):
    return sorted(path.stem for path in TRL_TEMPLATES.glob("*.jinja") if re.fullmatch(pattern, path.stem))
