"""Which input becomes which output."""

import os
from pathlib import Path
from typing import NamedTuple

from jaxgfa.cli.console import complain
from jaxgfa.cli.options import Files
from jaxgfa.io import SUFFIXES, suffix_of


class Job(NamedTuple):
    """One file to filter."""

    source: Path
    target: Path


def is_folder(path: Path) -> bool:
    """Whether a path is a folder of files, and not one Zarr array."""
    return path.is_dir() and suffix_of(path) != ".zarr"


def expand(inputs: list[Path]) -> list[Path]:
    """The inputs, with each folder replaced by its images. Other things in it are named."""
    sources = []
    for path in inputs:
        if not is_folder(path):
            sources.append(path)
            continue
        for entry in sorted(entry for entry in path.iterdir() if not entry.name.startswith(".")):
            if suffix_of(entry) and not is_folder(entry):
                sources.append(entry)
            else:
                why = "a folder" if entry.is_dir() else f"not one of {', '.join(SUFFIXES)}"
                complain(f"{entry} is {why}", "passed over")
    if not sources:
        raise ValueError(f"no images found; the formats are {', '.join(SUFFIXES)}")
    return sources


def jobs_of(files: Files) -> list[Job]:
    """Pair inputs with outputs, and refuse what would lose one of either."""
    sources, output = expand(files.inputs), Path(files.output)
    is_many = len(files.inputs) > 1 or is_folder(files.inputs[0])
    if not (is_many or is_folder(output) or files.output.endswith(("/", os.sep))):
        if files.format:
            raise ValueError("--format is for a folder of outputs; here the suffix of -o names it")
        return [Job(sources[0], output)]
    if not is_folder(output) and (output.exists() or suffix_of(output)):
        raise ValueError(f"{output} names one file, but there are many inputs; give -o a folder")

    jobs = [Job(source, output / _renamed(source, files.format)) for source in sources]
    inputs = {source.resolve() for source in sources}
    taken: dict[str, Path] = {}
    for source, target in jobs:
        if (name := target.name.casefold()) in taken:
            raise ValueError(f"{taken[name]} and {source} would both become {target}; rename one")
        if target.resolve() in inputs and target.resolve() != source.resolve():
            raise ValueError(f"{source} would become {target}, which is another input")
        taken[name] = source
    output.mkdir(parents=True, exist_ok=True)
    return jobs


def check_extra(path: Path | None, files: Files, jobs: list[Job]) -> None:
    """Refuse a report or a noise file that cannot be written, or would replace something."""
    if path is None:
        return
    if len(jobs) > 1:
        raise ValueError(f"{path} can describe only one input; give one file")
    if path.resolve() in {end.resolve() for end in jobs[0]}:
        raise ValueError(f"{path} is the input or the output; give it another name")
    check_new(path, files.force)


def check_new(path: Path, force: bool) -> None:
    """Refuse, before any work, a file that exists or has no folder."""
    if os.path.lexists(path) and not force:
        raise FileExistsError(f"{path} exists; use --force to replace it")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"the folder {path.parent} does not exist")


def _renamed(source: Path, format: str | None) -> str:
    if format is None:
        return source.name
    if (suffix := "." + format.lower().lstrip(".")) not in SUFFIXES:
        raise ValueError(f"--format must be one of {', '.join(SUFFIXES)}, not '{format}'")
    return source.name[: len(source.name) - len(suffix_of(source) or source.suffix)] + suffix
