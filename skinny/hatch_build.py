"""Takes the metadata from the main pyproject.toml, so that the two cannot drift apart."""

import tomllib
from pathlib import Path
from typing import Any

from hatchling.metadata.plugin.interface import MetadataHookInterface

_FOR_MOUNTING = ("pyfuse3", "trio")


class WithoutMounting(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        full = tomllib.loads(Path(self.root, "../pyproject.toml").read_text())["project"]
        full["dependencies"] = [one for one in full["dependencies"] if not one.startswith(_FOR_MOUNTING)]
        metadata.update({key: full[key] for key in metadata["dynamic"]})
