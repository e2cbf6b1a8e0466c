"""The config as one mapping: the main file, with what it includes."""

from umhpy._config.files import Files, decode
from umhpy._config.problems import BadConfig, Place, Problem, bad
from umhpy._config.yaml import document
from umhpy._config.yaml.document import Map
from umhpy._config.yaml.environment import Environment

_SHARED = ("bridges", "outputs", "templates")
MAX_INCLUDED = 5000


def read_one(
    files: Files, name: str, environment: Environment, named_at: Place | None = None
) -> Map:
    text = decode(files.read_document(name, named_at), files.shown(name))
    raw = document.parse(text, files.shown(name), environment.expand)
    for key in [key for key in raw if key.startswith("x-")]:
        del raw[key]
    return raw


def file_names(owner: Map, key: str) -> list[str]:
    """The value of a key that takes one file or a list of them."""
    given = owner.get(key, [])
    names = given if isinstance(given, list) else [given]
    if not all(name and isinstance(name, str) for name in names):
        raise bad(owner.place_of(key), f"{key}: must be a file's name, or a list of them")
    return names


def read_all(files: Files, environment: Environment) -> Map:
    root = read_one(files, files.main.name, environment)
    at, problems = root.place_of("include"), []
    names = [n for pattern in file_names(root, "include") for n in files.matching(pattern, at)]
    if len(names) > MAX_INCLUDED:
        raise bad(at, f"include: names more than {MAX_INCLUDED:,} files")
    for name in dict.fromkeys(name for name in names if name != files.main.name):
        try:
            problems += _merge(root, read_one(files, name, environment, at))
        except BadConfig as error:
            problems += error.problems
    if problems:
        raise BadConfig(*problems)
    return root


def _merge(root: Map, part: Map) -> list[Problem]:
    problems = []
    for key, section in part.items():
        at = part.place_of(key)
        if key not in _SHARED:
            problems.append(Problem(at, f"{key}: an included file holds only {', '.join(_SHARED)}"))
            continue
        if key not in root:
            root.put(key, Map(at), at)
        for each, place in ((section, at), (root[key], root.place_of(key))):
            if not isinstance(each, Map):
                raise bad(place, f"{key}: must be names with keys of their own")
        for name, entry in section.items():
            if name in root[key]:
                cause = f"{key}.{name} is already set at {root[key].place_of(name)}"
                problems.append(Problem(section.place_of(name), cause))
            else:
                root[key].put(name, entry, section.place_of(name))
    return problems
