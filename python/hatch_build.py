"""The wheel's build hook, which compiles the C code with the project's Makefile."""

import subprocess
import sys
import sysconfig
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class NativeBuildHook(BuildHookInterface):  # type: ignore[misc, type-arg, unused-ignore]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        subprocess.run(["make", "python", f"PYTHON={sys.executable}"], cwd=self.root, check=True)
        # The extension module uses the stable ABI, so one wheel serves Python 3.11 and later.
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data.update(pure_python=False, tag=f"cp311-abi3-{platform}")
