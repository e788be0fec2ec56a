"""Lists ONNX Runtime's kernel files that a config's ops cannot reach, so that a build need not compile them.

They go into a static library, from which the linker would take none of them: the result is the same, and
a file that is wrongly listed fails the link. Usage: unused_sources.py ONNXRUNTIME_ROOT CONFIG
"""

import re
import sys
from pathlib import Path

KERNEL_FOLDERS = ("core/providers/cpu", "contrib_ops/cpu")
ALWAYS = ("cpu_execution_provider.cc", "cpu_provider_factory.cc", "cpu_contrib_kernels.cc", "utils.cc")


def reachable(root: Path, start: list[Path]) -> set[Path]:
    """A file reaches the headers that it includes, and a header the file of its name."""
    found, pending = set(), list(start)
    while pending:
        if (file := pending.pop().resolve()) not in found and file.is_file():
            found.add(file)
            names = re.findall(r'#include "(.+)"', file.read_text(errors="replace"))
            pending += [folder / name for name in names for folder in (root, file.parent)]
            pending += [file.with_suffix(".cc")] * any(folder in str(file) for folder in KERNEL_FOLDERS)
    return found


def main(root: Path, config: Path) -> None:
    ops = "|".join(re.findall(r"[;,]([A-Z]\w*)", config.read_text()))
    registration = re.compile(rf"KERNEL\w*\([\s\\]*({ops})\s*[,)]")
    files = [file for folder in KERNEL_FOLDERS for file in (root / folder).rglob("*.cc")]
    start = [
        file for file in files if file.name in ALWAYS or registration.search(file.read_text(errors="replace"))
    ]
    print(*sorted(set(files) - reachable(root, start)), sep="\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]))
