"""What the console shows of an uploaded list, and that each of its answers settles its question."""

import copy
import io
import json

import openpyxl
import pytest

from harness.configs import REGISTRY, loaded
from umhpy._config.editing.draft import Author, Draft
from umhpy._config.editing.editor import Editor
from umhpy._trials.lists import report


@pytest.fixture
def explain(tmp_path):
    config = loaded(tmp_path / "umhpy.yaml", "name: edge1\n")
    config.data_dir.mkdir()
    editor = Editor(tmp_path / "umhpy.yaml", REGISTRY, config, config.data_dir)

    def run(bridge, data):
        text = json.dumps({"name": "edge1", "bridges": {"meter": bridge}}, ensure_ascii=False)
        name = bridge["tags_file"]["path"].partition("#")[0]
        draft = Draft("umhpy.yaml", text, {name: data if type(data) is bytes else data.encode()})
        return report(editor, draft, Author("main token", is_maintainer=False), "meter", REGISTRY)

    return run


def modbus(name="list.csv", addressing="zero-based"):
    connection = {"url": "tcp://127.0.0.1"} | ({"addressing": addressing} if addressing else {})
    return {"protocol": "modbus", "connection": connection, "tags_file": {"path": name}}


def answered(bridge, answer):
    result = keys = copy.deepcopy(bridge)
    for key in answer["path"][:-1]:
        keys = keys.setdefault(key, {})
    keys[answer["path"][-1]] = answer["value"]
    return result


def workbook(*sheets):
    book = openpyxl.Workbook()
    for name in sheets:
        sheet = book.create_sheet(name)
        sheet.append(["Name", "Address"])
        sheet.append([name, "holding:1"])
    book.save(data := io.BytesIO())
    return data.getvalue()


ENCODINGS = "windows-1252 windows-1250 windows-1251 gbk big5 shift_jis euc-kr"
CASES = {
    "bare addresses": (
        modbus(addressing=None),
        "Name,Address\na,40001\nb,40002",
        "modicon zero-based one-based",
    ),
    "gain": (modbus(), "Name,Address,Gain\na,1,10", "multiplier divisor ignore"),
    "factor": (modbus(), "Name,Address,Factor\na,1,10", "divisor multiplier"),
    "range": (modbus(), "Name,Address,Factor,Range\na,1,10,0.0-9.9", "divisor multiplier"),
    "powers": (modbus(), "Name,Address,SF\na,1,-2\nb,2,1", "scale (10^n) multiplier"),
    "offset": (modbus(), "Name,Address,Offset\na,1,1\nb,2,2", "ignore offset"),
    "unknown column": (modbus(), "Name,Address,Art\na,1,float32", "type ignore"),
    "misspelt": (modbus(), "Name,Address,Scalle\na,1,0.1", "scale ignore"),
    "precision": (modbus(), "Name,Address,Precision\na,1,2", "ignore"),
    "odd heading": (
        modbus(),
        'Name,Address,"Gain (a: {b}, `c`)"\na,1,10',
        "multiplier divisor ignore",
    ),
    "table": (modbus("input-registers.csv"), "Name,Address\na,1", "input holding"),
    "devices": (modbus(), "Name,Address,Device Id\na,1,1\nb,2,1\nb,3,7", "1 7"),
    "repeated": (modbus(), "Name,Address\na,1\na,2", "numbered"),
    "bad row": (modbus(), "Name,Address,Type\na,1,uint16\nb,2,nonsense", "b"),
    "no name": (modbus(), "Description,Address\na,1", "name"),
    "sheets": (modbus("l.xlsx"), workbook("One", "Two"), "l.xlsx#One l.xlsx#Two"),
    "encoding": (modbus(), "Name,Address\n电压电流,1".encode("gbk"), ENCODINGS),
}


@pytest.mark.parametrize("case", CASES)
def test_each_answer_settles_its_question(explain, case):
    bridge, data, values = CASES[case]
    asked = explain(bridge, data)["questions"][0]
    assert " ".join(answer["value"] for answer in asked["answers"]) == values
    assert "set `" not in asked["text"]
    # A wrong encoding is asked about again.
    for answer in asked["answers"] if case != "encoding" else ():
        after = explain(answered(bridge, answer), data)
        assert asked["text"] not in [each["text"] for each in after["questions"]]
    best = next((each for each in asked["answers"] if each["value"] == "gbk"), asked["answers"][0])
    assert explain(answered(bridge, best), data)["questions"] == []


def test_it_shows_how_each_column_is_read(explain):
    data = "EM 340;;;;\nSignal;Register (hex);Teiler;Gain;Page\nU;1A;10;2;7\nI;1B;100;2;7\n"
    found = explain(modbus(), data)
    assert [tuple(column.values()) for column in found["columns"]] == [
        ("Signal", "name", ["U", "I"]),
        ("Register (hex)", "address (hex)", ["1A", "1B"]),
        ("Teiler", "divisor", ["10", "100"]),
        ("Gain", None, ["2"]),
        ("Page", "ignore", ["7"]),
    ]
    assert [(each["column"], each["required"]) for each in found["questions"]] == [("Gain", True)]
    assert "row 1 is skipped, because it is above the header" in found["notes"]


def test_a_list_with_unknown_headings_shows_them_to_choose_from(explain):
    data, bridge = "Zähler\nMessgröße;Reg.-Nr\nSpannung;1\n".encode("cp1252"), modbus()
    found = explain(bridge, data)
    assert [column["heading"] for column in found["columns"]] == ["Messgröße", "Reg.-Nr"]
    assert {"name", "address"} <= set(found["meanings"])
    bridge["tags_file"]["columns"] = {"Messgröße": "name", "Reg.-Nr": "address"}
    assert (explain(bridge, data)["tags"], explain(bridge, data)["questions"]) == (1, [])


@pytest.mark.parametrize("data", [b"", b"\xd0\xcf\x11\xe0", b"PK\x03\x04", bytes(range(256)), b'"'])
def test_a_file_that_is_no_list_gets_a_message(explain, data):
    found = explain(modbus(), data)
    assert (found["tags"], found["questions"][0]["required"]) == (0, True)


def test_leaving_out_a_row_never_takes_another_one_with_it(explain):
    data = "Name,Address\nTemp (top),1\nSpeed,2\nSPEED,3\nS*,4\nP*,5\nQ*,5"
    exclusions = explain(modbus(), data)["exclusions"]
    assert {name: (each["path"][-1], each["value"]) for name, each in exclusions.items()} == {
        "Temp__top_": ("Name", "Temp (top)"),
        "Speed": ("Address", "2"),
        "SPEED": ("Address", "3"),
        "S_": ("Address", "4"),
    }
    for answer in exclusions.values():
        assert explain(answered(modbus(), answer), data)["tags"] == 5


def test_a_refused_cell_is_quoted(explain):
    (asked,) = explain(modbus(), "Name,Address,Type\na,1,U16\nb,2,Matrix")["questions"]
    assert asked["text"].startswith('row 3 (b), column "Type": is "Matrix", but must be bool, ')
