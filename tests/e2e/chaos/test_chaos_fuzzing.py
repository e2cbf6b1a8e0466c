import io
from itertools import islice

import openpyxl
import pytest

from chaos.fuzz import binary, mutations, text
from umhpy._config.tag_list import sheets
from umhpy._config.tag_list.reader import TagList

TARGETS = text.TARGETS | binary.TARGETS
SLOW = {"tag-list", "workbook", "worksheet", "config"}


@pytest.mark.parametrize("name", TARGETS)
def test_no_input_makes_a_parser_fail_in_an_unforeseen_way(name):
    target = TARGETS[name]
    for data in islice(mutations(target.seeds, 1), 150 if name in SLOW else 1500):
        target.run(data)


def test_a_row_whose_only_text_is_hidden_under_an_empty_merged_cell_is_blank():
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in (["Name", "Address", "Unit"], ["a", 40001], [None, None, "hidden"]):
        book.active.append(row)
    book.active.merged_cells.add("C2:C3")
    book.save(file)
    listed = TagList(
        sheets.read(file.getvalue(), "t.xlsx", None, {}), "t.xlsx", ["address", "unit"], {}
    )
    assert ([tag.name for tag in listed.tags], listed.problems) == (["a"], [])
