"""Finding a data set's files in whatever the user has: an archive, a folder, or one of the files."""

import os
from collections.abc import Iterator
from pathlib import Path

from sparrec.datasets.archives import unpack
from sparrec.datasets.files import File, matching, refusing_damage
from sparrec.datasets.registry import Dataset
from sparrec.errors import InputError
from sparrec.spelling import option

_NESTING = 2  # Netflix's archive holds another


def gather(dataset: Dataset, given: list[File], scratch: Path) -> list[File]:
    """The data set's files among those `given` or within them, one of each name, sorted by name."""
    own = (*dataset.needed, *dataset.optional)
    files = [file for one in given for file in _contents(dataset, one, scratch)]
    for _ in range(_NESTING):
        if all(matching(files, pattern) for pattern in dataset.needed):
            break  # an archive beside its unpacked files is left alone
        archives = [file for file in files if file.fits(*dataset.archives)]
        files = [file for file in files if file.fits(*own)]
        files += [file for archive in archives for file in _members(dataset, archive, scratch)]
    if missing := [pattern for pattern in dataset.needed if not matching(files, pattern)]:
        where = "is not" if given[0].path.is_dir() or not given[0].fits(*own) else "is only a part of"
        raise InputError(
            f"{given[0].place} {where} the {dataset.name} data: there is no {' and no '.join(missing)}. "
            f"Give {option('source')} the publisher's archive, or the folder with its files. "
            f"To get them, fetch {dataset.get}."
        )
    return _one_of_each([file for file in files if file.fits(*own)])


def _contents(dataset: Dataset, given: File, scratch: Path) -> list[File]:
    own = (*dataset.needed, *dataset.optional)
    with refusing_damage(given):
        if given.path.is_dir():
            return [file for file in _walk(given.path) if file.fits(*own, *dataset.archives)]
        if not given.fits(*own):
            return _members(dataset, given, scratch)
        # One of the files stands for those beside it, too.
        beside = (File(Path(given.place).with_name(path.name).as_posix(), path) for path in given.path.parent.iterdir())
        return [given, *(file for file in beside if file.fits(*own) and _name(file) != _name(given))]


def _members(dataset: Dataset, archive: File, scratch: Path) -> list[File]:
    members = unpack(archive, (*dataset.needed, *dataset.optional, *dataset.archives), scratch)
    if members is None:
        raise InputError(
            f"{archive.place} is no zip, tar or 7z archive, nor a file of the {dataset.name} data such as "
            f"{dataset.needed[0]}. Fetch {dataset.get}, and give that to {option('source')}."
        )
    return members


def _walk(folder: Path) -> Iterator[File]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        yield from (File(Path(parent, name).as_posix(), Path(parent, name)) for name in names)


def _name(file: File) -> str:
    return file.name.removesuffix(".gz")


def _one_of_each(files: list[File]) -> list[File]:
    """Some archives repeat their files in a subfolder. The outermost counts, and there must be only one such."""

    def rank(file: File) -> tuple[str, int, str]:
        return _name(file), file.place.count("/"), file.name

    chosen: dict[str, File] = {}
    for file in sorted(files, key=rank):
        first = chosen.setdefault(_name(file), file)
        if first.place != file.place and rank(first) == rank(file):
            raise InputError(
                f"Either {first.place} or {file.place} could be meant. Give {option('source')} the folder of one."
            )
    return list(chosen.values())
