import csv
import datetime
import io
from fractions import Fraction

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.configs import loaded, problems
from umhpy._config.problems import BadConfig
from umhpy._config.tag_list import export
from umhpy._plugin.tag import scaling

ROWS = [
    ["Tag Name", "Address", "Data Type", "Factor", "Eng Units"],
    ["volts", "40001", "Float", "", "V"],
    ["Ofen, Süd", "40003", "Short", "0.1", "°C"],
    ["door", "40010.4", "Boolean", "", ""],
    ["running", "00005", "BOOL", "", ""],
]
MEANT = {
    "volts": ("holding", 0, "float32", None, None, "V"),
    "Ofen__Sud": ("holding", 2, "int16", None, (1, 0, 10), "°C"),
    "door": ("holding", 9, "bool", "4", None, ""),
    "running": ("coil", 4, "bool", None, None, ""),
}


def config_for(folder, data, name="tags.csv", addressing="modicon"):
    (folder / name.partition("#")[0]).write_bytes(
        data if isinstance(data, bytes) else data.encode()
    )
    path = folder / "c.yaml"
    path.write_text(
        "name: e\nbridges:\n  b:\n    protocol: modbus\n"
        f"    connection: {{url: 'tcp://127.0.0.1', addressing: {addressing}}}\n"
        f"    tags_file: {name}\n"
    )
    return path


def meaning(path):
    bridge = loaded(path).bridges["b"]
    found = {}
    for name, tag in bridge.tags.items():
        columns = bridge.driver.describe(bridge.whole(), name)
        where = [columns.get(key) for key in ("table", "wire_address", "type", "bits")]
        found[name] = (*where, scaling(tag), tag.unit)
    return found


def text(rows, separator=",", **options):
    out = io.StringIO()
    csv.writer(out, delimiter=separator, **options).writerows(rows)
    return out.getvalue()


def workbook(merged=(), **sheets):
    book, out = openpyxl.Workbook(), io.BytesIO()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
        for cells in merged:
            sheet.merge_cells(cells)
    book.save(out)
    return out.getvalue()


def as_numbers(rows):
    return [[float(c) if c.replace(".", "").isdigit() else c or None for c in row] for row in rows]


def with_commas(rows):
    return [[cell.replace(".", ",") for cell in row] for row in rows]


FORMS = {
    "plain": text(ROWS),
    "quoted": text(ROWS, quoting=csv.QUOTE_ALL),
    "german excel": ("sep=;\n" + text(with_commas(ROWS), ";")).encode("cp1252"),
    "pasted from markdown": f"```csv\n{text(ROWS)}\n```\n",
    "full-width digits": text(ROWS).replace("40001", "\uff14\uff10\uff10\uff10\uff11"),
    "unicode text": text(ROWS, "\t").encode("utf-16"),
    "bom": text(ROWS).encode("utf-8-sig"),
    "title and blanks": text(
        [["Register map v2"], [], ROWS[0], [""] * 5, *ROWS[1:], [], ["All rights reserved"]]
    ),
    "other order": text([row[::-1] for row in ROWS]),
    "other headings": text([[" NAME ", "_address", "type", "Multiplier", "unit"], *ROWS[1:]]),
    "unknown columns": text([["", *row, "Drawing"] for row in ROWS]),
    "stripped zeros": text(ROWS).replace("00005", "5"),
    "units row": text([ROWS[0], ["", "", "", "[-]", ""], *ROWS[1:]]),
    "floats": text(ROWS).replace("40001", "40001.0"),
    "xlsx": workbook(notes=[["Read me"]], tags=[["Title"], *as_numbers(ROWS)]),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_list_reads_the_same_however_it_was_saved(tmp_path, form):
    assert meaning(config_for(tmp_path, FORMS[form])) == MEANT


def test_what_is_ignored_is_noted(tmp_path):
    rows = [["A title"], [*ROWS[0], "Drawing"], ["# spare"], [*ROWS[1], "E-12"]]
    notes = loaded(config_for(tmp_path, text(rows))).bridges["b"].notes
    assert [note.cause for note in notes] == [
        "row 1 is skipped, because it is above the header",
        "row 3 is skipped as a comment",
        'row 2 has columns that are ignored: "Drawing"',
    ]


def test_a_text_may_have_its_size_in_the_type_unless_that_is_ambiguous(tmp_path):
    head = "name,address,type,length\n"
    rows = "a,40001,ASCII[8],\nb,40011,utf8 (7),\nc,40021,ASCII[8],8\nd,40031,String[6],3\n"
    tags = loaded(config_for(tmp_path, head + rows)).bridges["b"].tags.values()
    assert [(tag.type, tag.length) for tag in tags] == [("string", n) for n in (4, 4, 8, 3)]
    for row, cause in {
        "a,40001,string[6],": "can mean characters or registers",
        "a,40001,ASCII[8],5": "says length 4, and `length` another",
        "a,40001,ASCII[0],": "greater than or equal to 1",
    }.items():
        with pytest.raises(BadConfig, match=cause):
            loaded(config_for(tmp_path, head + row))


def test_kepwares_export(tmp_path):
    data = (
        "Tag Name,Address,Data Type,Respect Data Type,Client Access,Scan Rate,Scaling,Raw Low,"
        "Raw High,Scaled Low,Scaled High,Scaled Data Type,Clamp Low,Clamp High,Eng Units,"
        "Description,Negate Value\n"
        '"L1.Temp","400001",Word,1,R/W,250,Linear,0,4000,-50,150,Double,1,0,"°C","Oven",0\n'
        '"L1.Pull","400002",Short,1,RO,100,Linear,0,10,0,1,Double,1,0,"","",1\n'
        '"Off","400003",Word,1,RO,100,,0,1000,0,1,Double,0,0,"","",0\n'
        '"Serial","400010.20L",String,1,RO,5000,,,,,,,,,,"",\n'
        '"Zones","300001 [2]",Float Array,1,RO,100,,,,,,,,,,"",\n'
    )
    path = config_for(tmp_path, data)
    found, bridge = meaning(path), loaded(path).bridges["b"]
    assert bridge.topic("L1.Temp") == "umh/v1/e/b/_raw/L1/Temp"
    assert [found[name][4] for name in ("L1.Temp", "L1.Pull", "Off")] == [
        (1, -1000, 20),
        (-1, 0, 10),
        None,
    ]
    temp, pull, _, serial, *_ = bridge.tags.values()
    assert (temp.interval, temp.clamp, pull.clamp) == (0.25, "low", "high")
    assert (serial.length, serial.order) == (10, "BADC")
    assert found["Zones.1"][:3] == ("input", 2, "float32")


def test_every_faulty_row_is_reported_by_row_and_column(tmp_path):
    rows = [
        ROWS[0],
        ["a", "40000", "Word", "", ""],
        ["b", "40002", "Wort", "", ""],
        ["good", "40003", "Word", "", ""],
        ["c", "40004", "Word", "ten", ""],
        ["", "40005", "Word", "", ""],
        ["d", "", "Word", "", ""],
        ["good", "40006", "Word", "", ""],
        ["e", "40007", "Word", "0", "1", "V"],
    ]
    assert [line.split(": ")[:2] for line in problems(config_for(tmp_path, text(rows)))] == [
        ["tags.csv:2", 'row 2 (a), column "Address"'],
        ["tags.csv:3", 'row 3 (b), column "Data Type"'],
        ["tags.csv:5", 'row 5 (c), column "Factor"'],
        ["tags.csv:6", 'row 6, column "Tag Name"'],
        ["tags.csv:7", 'row 7, column "Address"'],
        ["tags.csv:8", 'row 8 (good), column "Tag Name"'],
        ["tags.csv:9", "row 9"],
    ]


@pytest.mark.parametrize(
    ("data", "scale"),
    [
        ("name;address;divider\na;40001;1.000\nb;40002;0,5", Fraction(1, 1000)),
        ("name;address;scale\na;40001;1,250\nb;40002;0,5", Fraction(5, 4)),
        ('name,address,scale\na,40001,"1,250"\nb,40002,0.5', 1250),
        ("name,address,scale\na,40001,1.250", Fraction(5, 4)),
        ("name;address;scale\na;40.001;1 000,5", Fraction(2001, 2)),
        ("name,address,scale,divider\na,40001,\u22122,3", Fraction(-2, 3)),
    ],
)
def test_the_file_itself_shows_its_decimal_mark(tmp_path, data, scale):
    assert loaded(config_for(tmp_path, data)).bridges["b"].tags["a"].scale == scale


@pytest.mark.parametrize(
    ("data", "saying"),
    [
        ("name;address;scale\na;40001;1,000", "or a decimal mark; write 1000 or 1"),
        (
            "name,address,formula\na,40001,\nb,40002,x*2",
            'row 3, column "formula": formulas are never',
        ),
        ("name,address\na,4.00E+04", "4.00E+04 is in scientific notation"),
        ("name,address,Gain\na,40001,10", "some vendors multiply"),
        ("name,address,data typo\na,40001,float", "{data typo: type}"),
        ("name,address,register\na,40001,40002", 'differs from "address"'),
        ("name,address,offset\na,40001,0\nb,40002,1", "runs in step with the address"),
        ("name,address,slave id\na,40001,1\nb,40001,2", "names several devices"),
        ("name,address,type\na,40001.1,bool\nb,40001.1,bool", "turn .10 into .1"),
        ("name,address\na,400001\nb,10001", "has lost its zero"),
        ("name,address,scaling\na,40001,Square Root", "must be None, Linear"),
        ('name,address,note\na,40001,"5 inch\nb,40002,x\n', 'is a closing " missing?'),
        ("a,40001\nb,40002", "is a header"),
        ("Title\nAddress;Description\n30001;Volts", 'row 2 has a column for the address ("Add'),
        (workbook(t=[["Address", "Description"]]), "{Description: name}"),
        ("Name,Location\na,40001", "but none for the address"),
        ("name,address (hex),type\na,0010,bool", "no Modicon address"),
        ("name,address (hex),type,array\na,0010,bool,2", "no Modicon address"),
        ("name,address (hex)\na,12G", "must be a hex address"),
        ("name,address\na,0010\nb,0011H", "write 0010h or 10"),
        ("name,address (octal)\na,40001", "in brackets may affect the value"),
        ("name,address (0-based)\na,40001", "needs `addressing: zero-based`"),
        ("name,address,scale (%)\na,40001,10", "add (divide) or (multiply)"),
        ("name,address,type (swapped)\na,40001,float", "in brackets may affect the value"),
        ("name,address,size (bits)\na,40001.2,3", "a bit field needs"),
        ("name,address,Scale Factor\na,40001,-2\nb,40002,1", "factors or powers of ten"),
        ("name,address,Scaling\na,40001,0\nb,40002,2", "factors or powers of ten"),
        ("name,address,SF\na,40001,2", "factors or powers of ten"),
        ("name,address,Scale (10^n)\na,40001,0.1", "must be a power of ten"),
        ("name,address,Slave ID\na,40001,7", "says 7, but the bridge's unit_id is 1"),
        ("name,address,Ratio\na,40001,0.1", "multiplier}`, or divisor"),
        ("name,address,Coefficient\na,40001,10", "multiplier}`, or divisor"),
        ("name,address,Precision\na,40001,2", "may affect the value"),
        ("name,address,type,Encoding\na,40001,u16,BCD", 'differs from "type"'),
        ("name,address,Function\na,40001,04", "`table` says input"),
        ("name,address,table,FC\na,40001,holding,04", "the row's table is holding"),
        ("name,address,FC\na,40001,01/03", "several tables"),
        ("name,address,FC\na,40001,43", "a function code that reads"),
        ("name,address,Write Mode,Write Max\na,40001,,5", "has a write limit"),
        ("name,address,Write Mode,Write Max\na,40001,hold,x", '"Write Max": must be a number'),
        ("name,address,Write Mode\na,40001,yes", '"Write Mode": must be hold'),
        ("name,address\n", "no tag below the header"),
        ("", "the file is empty"),
        (b"\xd0\xcf\x11\xe0 old", "save it as plain xlsx or CSV"),
        (workbook(t=ROWS)[:-40], "xlsx file is damaged"),
        (workbook(t=[ROWS[0], ["a", 40001, "Word", "=1/10"]]), "formula with no saved result"),
        (workbook(t=[ROWS[0], ["a", 40001, "Word", datetime.date(2024, 5, 1)]]), "into a date"),
        (workbook(t=[ROWS[0], ["a", 40001.1, "bool"]]), "bit 1 or bit 10"),
        (workbook(t=[ROWS[0], ["a", 40001, "Word", "#REF!"]]), 'column "Factor": shows an error'),
        (workbook(t=[*ROWS, *[[]] * 2000, {"XFD": "stray"}]), "spans more than"),
        (workbook(one=ROWS, two=ROWS), "several sheets hold tags (one, two)"),
    ],
    ids=lambda value: value if isinstance(value, str) else "bytes",
)
def test_what_could_be_misread_is_refused_and_named(tmp_path, data, saying):
    assert saying in problems(config_for(tmp_path, data))[0]


@pytest.mark.parametrize(
    ("headings", "cells", "meant"),
    [
        ("Type,Scale (divide by)", "u16,10", {"scale": Fraction(1, 10)}),
        ("Gain [÷]", "10", {"scale": Fraction(1, 10)}),
        ("Ratio (multiply)", "10", {"scale": 10}),
        ("Scale Factor (10^n)", "-2", {"scale": Fraction(1, 100)}),
        ("Scale (multiply)", "-2", {"scale": -2}),
        ("Scale Factor", "2", {"scale": 2}),
        ("SF", "A_SF", {"scale_tag": "A_SF", "scale": None}),
        ("Scale Factor", "A_SF", {"scale_tag": "A_SF"}),
        ("Type,Length (bytes)", "UTF8,8", {"type": "string", "length": 4}),
        ("Type,Size (bits)", "Float,32", {"length": 2}),
        ("Type,Size (INT16)", "BITMAP,2", {"type": "uint32"}),
        ("Function", "04", {"table": "input"}),
        ("Function Code", "0x03/0x06/0x10", {"table": "holding"}),
        ("Function", "Read Input Registers (FC04)", {"table": "input"}),
        ("FC", "03/04", {"table": None}),
        ("Function", "Input voltage of phase 1", {"table": None}),
        ("Type,Divider,Quantity,Gain", "STR,1,15,1", {"scale": None}),
        ("Type,Factor,Offset,FC", "bool,1.0,0,01", {"table": "coil", "scale": None}),
        ("Factor,Enum", "1,0=off", {"enum": {0: "off"}}),
        ("Hi Byte,Lo Byte", "00,0A", {"byte": None}),
        ("Invalid (hex)", "8000; FFFF", {"invalid": (0x8000, 0xFFFF)}),
        ("Type,Invalid", 'float,"-0,5"', {"invalid": (0xBF000000,)}),
        ("Interval [sec]", "5", {"interval": 5}),
        ("Slave ID", "01", {}),
        ("Write,Writable,Access,Write Function Code", "hold,yes,RW,06", {"write": None}),
        ("Write Min,Write Max", "0,5", {"write": None}),
    ],
)
def test_a_vendors_columns_mean_what_they_say(tmp_path, headings, cells, meant):
    data = f"Name,Address,{headings}\na,10,{cells}\n"
    path = config_for(tmp_path, data, addressing="zero-based")
    with path.open("a") as config:
        config.write("    tags: {A_SF: {address: 12, type: sunssf}}\n")
    tag = loaded(path).bridges["b"].tags["a"]
    assert {key: getattr(tag, key) for key in meant} == meant


@pytest.mark.parametrize("heading", ["Value Type", "Encoding"])
def test_other_headings_of_the_type(tmp_path, heading):
    path = config_for(tmp_path, f"name,address,{heading}\na,40001,float")
    assert meaning(path)["a"][2] == "float32"


def test_every_cell_of_a_hex_column_is_hex(tmp_path):
    data = (
        "Name,Address (hex),Type,Register\n"
        "a,10,u16,16\nb,10.3,bool,\nc,A,u16,10\nd,input:10,u16,\ne,0x1F,u16,\nf,20H,u16,\n"
    )
    found = meaning(config_for(tmp_path, data, addressing="zero-based"))
    assert [each[1] for each in found.values()] == [16, 16, 10, 16, 31, 32]
    assert (found["b"][3], found["d"][0]) == ("3", "input")


def test_a_merged_cell_holds_for_each_of_its_rows(tmp_path):
    rows = [
        ["Name", "Address", "Type", "Scale", "Note"],
        [None, None, None, "per digit"],
        ["a", 40001, "Float", 0.1],
        ["b", 40003],
        ["c", 40005, None, None, "0 is off"],
        [None, None, None, None, "1 is on"],
        ["d", 40007],
    ]
    data = workbook(["A1:A2", "B1:B2", "C3:C6", "D3:D4", "A5:A6", "B5:B6"], t=rows)
    assert [(each[2], each[4]) for each in meaning(config_for(tmp_path, data)).values()] == [
        ("float32", (1, 0, 10)),
        ("float32", (1, 0, 10)),
        ("float32", None),
        ("uint16", None),
    ]


def test_only_write_mode_makes_a_tag_writable(tmp_path):
    data = "name;address;Write;Write Mode;Write Min;Write Max\na;40001;;Hold;-0,5;90\nb;40002;x;;;"
    a, b = loaded(config_for(tmp_path, data)).bridges["b"].tags.values()
    assert (a.write.mode, a.write.min, a.write.max, b.write) == ("hold", -0.5, 90, None)


def test_a_sheet_can_be_chosen(tmp_path):
    data = workbook(one=ROWS, two=ROWS[:2])
    assert list(meaning(config_for(tmp_path, data, "tags.xlsx#two"))) == ["volts"]


def test_a_written_list_runs_no_formula_and_reads_back_the_same(tmp_path):
    data = export.as_csv({"=cmd|x": {"address": "40001", "unit": "-5'", "offset": -1.5}})
    assert data.decode("utf-8-sig").splitlines()[1] == "'=cmd|x,40001,'-5',-1.5"
    bridge = loaded(config_for(tmp_path, data)).bridges["b"]
    assert (bridge.originals, bridge.tags["_cmd_x"].unit) == ({"_cmd_x": "=cmd|x"}, "-5'")


def test_a_hundred_thousand_rows_load_and_the_limit_is_named(tmp_path):
    rows = [f"t{n},{'34'[n % 2]}{n // 2 + 1:05}\n" for n in range(100_000)]
    assert (
        len(loaded(config_for(tmp_path, "name,address\n" + "".join(rows))).bridges["b"].tags)
        == 100_000
    )
    assert (
        "500,000 rows at most"
        in problems(config_for(tmp_path, "name,address\n" + "a,1\n" * 500_001))[0]
    )


HEADINGS = (
    "type scale offset divider bit enum Scaling RawLow ClampLow Negate ScanRate invalid array"
    " SF FC WriteMode WriteMin Bytes Scale(10^n) SlaveId Gain"
)
CELLS = [
    "",
    "-",
    "1",
    "0",
    "0,5",
    "1.000",
    "x",
    "Linear",
    "1=a;2",
    "bool",
    "'",
    "=1",
    "9" * 50,
    "1e99",
]


@given(
    st.lists(st.sampled_from(HEADINGS.split()), max_size=4),
    st.lists(st.lists(st.sampled_from(CELLS), max_size=5), min_size=1, max_size=3),
)
def test_every_row_gives_a_tag_or_a_problem(tmp_path_factory, headings, rows):
    table = [
        ["name", "address", *headings],
        *([f"t{n}", "40001", *row] for n, row in enumerate(rows)),
    ]
    try:
        tags = (
            loaded(config_for(tmp_path_factory.getbasetemp(), text(table, ";"))).bridges["b"].tags
        )
        outcome = {name.partition(".")[0] for name in tags} == {f"t{n}" for n in range(len(rows))}
    except BadConfig as error:
        outcome = all("row " in problem.cause for problem in error.problems)
    assert outcome


def test_a_row_whose_only_text_is_hidden_under_an_empty_merged_cell_is_blank(tmp_path):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in (["Name", "Address", "Unit"], ["a", 40001], [None, None, "hidden"]):
        book.active.append(row)
    book.active.merged_cells.add("C2:C3")
    book.save(file)
    assert list(meaning(config_for(tmp_path, file.getvalue(), "t.xlsx"))) == ["a"]
