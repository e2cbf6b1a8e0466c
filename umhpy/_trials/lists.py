"""Says how the columns of a tag list were understood, and what is still unclear."""

import contextlib
import re
from collections import Counter
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field
from typing_extensions import TypedDict

from umhpy._config.editing.draft import Author, Draft
from umhpy._config.editing.editor import CannotEdit, Editor
from umhpy._config.files import Files
from umhpy._config.limits import MAX_COLUMNS
from umhpy._config.memo import Memo
from umhpy._config.problems import BadConfig, Problem
from umhpy._config.tag_list.columns import Header, folded
from umhpy._config.tag_list.reader import ListedTag
from umhpy._config.tag_list.selection import comparable
from umhpy._config.tags import TagCollector
from umhpy._config.tags_file import ListUse, uses
from umhpy._config.validation import Validator
from umhpy._config.yaml.document import Map, parse
from umhpy._plugin import names
from umhpy._plugin.driver import Driver
from umhpy._plugin.registry import PluginRegistry
from umhpy._trials.questions import Answer, Question, question
from umhpy._util.text import sanitize

_EXAMPLES, _LONGEST_EXAMPLE, _ROWS_LOOKED_AT = 3, 60, 200
_MAX_QUESTIONS, _MAX_ANSWERS, _MAX_NOTES = 30, 50, 20
#: As many as a trial reads.
_MAX_EXCLUSIONS = 1000
_SHEETS = re.compile(r"several sheets hold tags \((.*)\); choose")
_VERB = re.compile(r"(is|has|holds|runs|names|needs|says|differs|gets|must) ")
_REFUSED_CELL = re.compile(r'row (\d+) \(.*?\), column "(.*?)": (?=must )', re.DOTALL)
_LEAVE_OUT = "; to leave this row out"
_WHERE = re.compile(r'(?:row \d+(?: \(.*?\))?)?(?:,? ?column "(.*?)")?: ', re.DOTALL)


class ListColumn(TypedDict):
    heading: str
    meaning: Annotated[
        str | None, Field(description="A known heading, or `ignore`. Null if it is unclear.")
    ]
    examples: list[str]


class ListQuestion(Question):
    column: str | None
    rows: Annotated[int, Field(description="How many messages have these same answers.")]
    required: Annotated[bool, Field(description="False if the list is accepted as it is.")]


class ListReport(TypedDict):
    format: Annotated[str, Field(description="The tool that has exported it, if one is known.")]
    tags: int
    columns: list[ListColumn]
    meanings: Annotated[list[str], Field(description="What `columns` may say that one means.")]
    questions: list[ListQuestion]
    notes: list[str]
    exclusions: Annotated[
        dict[str, Answer], Field(description="By a tag's name, what leaves out only its row.")
    ]


def report(
    editor: Editor, draft: Draft, author: Author, bridge: str, plugins: PluginRegistry
) -> ListReport:
    """Reads only what the draft has brought along. It blocks, and raises as the editor does."""
    problems: list[Problem] = []
    warnings: list[Problem] = []
    try:
        warnings = editor.check(draft, author).config.warnings
    except BadConfig as error:
        problems = error.problems
    files = Files(Path(editor.shown(editor.main_file)), draft.lists)
    keys = _keys_of(bridge, parse(draft.text, editor.shown(draft.file), str))
    # A bridge may have its protocol from a template.
    saved = editor.saved.bridges.get(bridge)
    protocol = str(keys.get("protocol") or (saved and saved.protocol)).lower()
    use = next((each for each in uses(keys, files) if each.name in draft.lists), None)
    if not (use and (driver := plugins.drivers.get(protocol))):
        raise CannotEdit("unknown", "the bridge has no known protocol, or names none of the lists")
    own = [each for each in warnings if each.place.file == files.shown(use.name)]
    collector = TagCollector(files, Validator(), plugins, Memo(None))
    return _report(collector, use, driver, protocol, problems, own)


def _keys_of(bridge: str, document: Map) -> Map:
    section = document.get("bridges")
    for typed, keys in section.items() if isinstance(section, Map) else ():
        with contextlib.suppress(ValueError):
            if isinstance(keys, Map) and names.one_segment(typed) == bridge:
                return keys
    raise CannotEdit("unknown", "the draft has no such bridge")


def _report(
    collector: TagCollector,
    use: ListUse,
    driver: type[Driver[Any, Any]],
    protocol: str,
    problems: Iterable[Problem],
    warnings: Iterable[Problem],
) -> ListReport:
    tags, found_format, notes, rows = 0, "", [], []
    exclusions: dict[str, Answer] = {}
    by_number: dict[int, list[str]] = {}
    try:
        listed = collector.read_alone(use, driver, protocol)
    except BadConfig:
        with contextlib.suppress(BadConfig):
            rows = collector.first_rows(use, driver, protocol)
        headings = rows.pop(0)[:MAX_COLUMNS] if rows else []
        rules = {column.key: column for column in driver.tag_list_columns}
        chosen = {folded(heading): meaning for heading, meaning in use.settings.columns.items()}
        header = Header(headings, driver.tag_model.model_fields, rules, chosen)
    else:
        sheet, header = listed.layout
        headings, rows = sheet.header.cells, [row.cells for row in sheet.rows]
        tags, found_format, notes = len(listed.names), sheet.format, listed.notes
        exclusions = _exclusions(listed.tags, header)
        by_number = {row.number: row.cells for row in sheet.rows}
        # A config with a problem has no warnings, but all doubts should show at once.
        warnings = [*listed.warnings, *warnings]
        if named := header.columns.get("address"):
            rows = [cells for cells in rows if cells[named.position]]
    questions = _questions(problems, warnings, driver)
    for asked in questions:
        _add_answers(asked, use, headings, rows)
        asked["text"] = _with_cell(asked["text"], headings, by_number)
    rows = rows[:_ROWS_LOOKED_AT]
    return {
        "format": found_format,
        "tags": tags,
        "columns": _columns(headings, rows, header),
        "meanings": header.meanings,
        "questions": questions,
        "notes": [sanitize(note.cause) for note in notes[:_MAX_NOTES]],
        "exclusions": exclusions,
    }


def _exclusions(tags: list[ListedTag], header: Header) -> dict[str, Answer]:
    """A row is left out by its name, or else by its address, if no other row has that cell."""
    found: dict[str, Answer] = {}
    for column in filter(None, map(header.columns.get, ("name", "address"))):
        cells = [tag.row.cells[column.position] for tag in tags]
        times = Counter(map(comparable, cells))
        for tag, cell in islice(zip(tags, cells, strict=True), _MAX_EXCLUSIONS):
            if cell and "*" not in cell and times[comparable(cell)] == 1:
                answer = Answer(path=["tags_file", "exclude", column.heading], value=cell)
                with contextlib.suppress(ValueError):
                    found.setdefault(names.mapped(tag.name), answer)
    return found


def _columns(headings: list[str], rows: list[list[str]], header: Header) -> list[ListColumn]:
    meanings: dict[int, str | None] = {}
    for meaning, column in [*header.duplicates, *header.columns.items()]:
        shown = f"{meaning} ({column.hint})" if column.hint else meaning
        meanings[column.position] = "divisor" if meaning == "divider" else shown
    unclear = [*(refused.column for refused in header.refused), *header.misnamed]
    meanings |= dict.fromkeys(column.position for column in unclear)
    columns: list[ListColumn] = []
    for position, heading in enumerate(headings):
        cells = dict.fromkeys(row[position] for row in rows if row[position:] and row[position])
        examples = [cell[:_LONGEST_EXAMPLE] for cell in islice(cells, _EXAMPLES)]
        if heading or examples:
            read_as = meanings.get(position, "ignore")
            columns.append({"heading": heading[:500], "meaning": read_as, "examples": examples})
    return columns


def _questions(
    problems: Iterable[Problem], warnings: Iterable[Problem], driver: type[Driver[Any, Any]]
) -> list[ListQuestion]:
    """Messages with the same answers are one question, as when each row has a bare address."""
    found: dict[str, ListQuestion] = {}
    times = Counter[str]()
    messages = dict.fromkeys(warnings, False) | dict.fromkeys(problems, True)
    for problem, is_required in sorted(messages.items(), key=lambda item: not item[1])[:1000]:
        # Leaving a row out is offered only where nothing else would help.
        asked = question(problem.cause.partition(_LEAVE_OUT)[0], driver.settings_model)
        column = None
        if not asked["answers"]:
            asked = question(problem.cause, driver.settings_model)
        elif where := _WHERE.match(asked["text"]):
            column, asked["text"] = where[1], asked["text"][where.end() :]
            asked["text"] = _with_subject(asked["text"])
        times[key := repr(asked["answers"] or asked["text"])] += 1
        found.setdefault(key, {**asked, "column": column, "rows": 0, "required": is_required})
    return [found[key] | {"rows": times[key]} for key in islice(found, _MAX_QUESTIONS)]


def _with_subject(text: str) -> str:
    """The subject of a message is its row or column, which a question shows apart."""
    if _VERB.match(text):
        return f"it {text}"
    return f"the cell {text}" if text[:1].isdigit() else text


def _with_cell(text: str, headings: list[str], rows: dict[int, list[str]]) -> str:
    """Quotes the cell that a message refuses, as the console does not show the file."""
    if not (found := _REFUSED_CELL.match(text)):
        return text
    cells = dict(zip(headings, rows.get(int(found[1]), ()), strict=False))
    if not (cell := cells.get(found[2])):
        return text
    return f'{found[0]}is "{sanitize(cell[:_LONGEST_EXAMPLE])}", but {text[found.end() :]}'


def _add_answers(
    asked: ListQuestion, use: ListUse, headings: list[str], rows: list[list[str]]
) -> None:
    """A message names one device of several, or only how to choose a sheet. This offers all."""
    if sheets := _SHEETS.match(asked["text"]):
        asked["text"] = "several sheets hold tags; which one is this machine's?"
        file, path = use.settings.path, ["tags_file", "path"]
        asked["answers"] = [{"path": path, "value": f"{file}#{n}"} for n in sheets[1].split(", ")]
    for answer in asked["answers"][:1]:
        if answer["path"][1] == "where" and (heading := answer["path"][-1]) in headings:
            position = headings.index(heading)
            cells = islice(
                dict.fromkeys(filter(None, (row[position] for row in rows))), _MAX_ANSWERS
            )
            asked["answers"] = [{"path": answer["path"], "value": cell[:500]} for cell in cells]
