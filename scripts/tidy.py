"""Runs clang-tidy on the files that changed since they last passed: `tidy.py BUILD_FOLDER`.

A pass is recorded under a hash of the file, the project's headers that it includes, and the
checks. The records are kept in the user's cache, so a fresh clone profits from them too.
"""

import hashlib
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
RECORDS = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "wootz-tidy"
INCLUDE_FOLDERS = [ROOT / "src", ROOT / "tests/cpp"]


def with_headers(source: Path) -> list[Path]:
    files = [source]
    for file in files:  # grows as headers are found
        for name in re.findall(r'^#include "(.+?)"', file.read_text(), re.MULTILINE):
            candidates = (folder / name for folder in [file.parent, *INCLUDE_FOLDERS])
            files += [header for header in candidates if header.exists() and header not in files]
    return files


def record_of(source: Path) -> Path:
    contents = (file.read_bytes() for file in [ROOT / ".clang-tidy", *with_headers(source)])
    return RECORDS / hashlib.sha256(b"\0".join(contents)).hexdigest()


def write_plain_commands(build: Path, commands: list[dict[str, str]]) -> Path:
    """Without precompiled headers, which may not be built yet, and would hide a missing include."""
    precompiled = re.compile(r'-Xclang -include(-pch)? -Xclang ("[^"]+"|\S+)')
    plain = [entry | {"command": precompiled.sub("", entry["command"])} for entry in commands]
    folder = build / "tidy"
    folder.mkdir(exist_ok=True)
    (folder / "compile_commands.json").write_text(json.dumps(plain))
    return folder


def passes(database: Path, source: Path) -> bool:
    record = record_of(source)
    command = ["clang-tidy-19", "--quiet", "-p", str(database), str(source)]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
        return False
    record.touch()
    return True


def main() -> int:
    build = Path(sys.argv[1])
    commands = json.loads((build / "compile_commands.json").read_text())
    sources = [
        source
        for source in (Path(command["file"]).resolve() for command in commands)
        if source.is_relative_to(ROOT)
        and not any(map(source.is_relative_to, [ROOT / ".venv", build.resolve()]))
    ]
    changed = [source for source in sources if not record_of(source).exists()]
    print(f"clang-tidy: {len(changed)} of {len(sources)} files have changed", flush=True)
    RECORDS.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        outcomes = list(pool.map(partial(passes, write_plain_commands(build, commands)), changed))
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
