import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from dkt.data.tables import is_table
from dkt.data.tables.dialect import last_record_end
from dkt.errors import InputError
from tests.data.table_tools import numbers, opened, orders, rows_of

csv = pytest.importorskip("dkt.data.tables.csv", exc_type=ImportError)


def saved(frame=None, **options):
    return (orders() if frame is None else frame).to_csv(index=False, **options)


def with_line(text, at, line):
    lines = text.splitlines()
    lines.insert(at, line)
    return "\n".join(lines) + "\n"


def amounts(spelling):
    return orders().assign(amount=lambda frame: frame["amount"].map(spelling))


@pytest.fixture
def write(tmp_path):
    def write(text):
        (tmp_path / "t.CSV").write_bytes(text.encode() if isinstance(text, str) else text)
        return tmp_path / "t.CSV"

    return write


@pytest.fixture(params=["whole", "in ranges"])
def ranges(request, monkeypatch):
    if request.param == "in ranges":
        monkeypatch.setattr(csv, "RANGE_BYTES", 301)


SAME = {
    "semicolons and decimal commas": saved(sep=";", decimal=","),
    "quoted decimal commas": saved(decimal=","),
    "tabs": saved(sep="\t"),
    "all quoted": saved(quoting=1),
    "Windows": "\ufeff" + saved(lineterminator="\r\n"),
    "old Mac": saved(lineterminator="\r"),
    "no last line break": saved().rstrip(),
    "title": "Orders, by day\n\n" + saved(),
    "padded title": "Orders,,,,,,\nExported,today,,,,,\n,,,,,,\n" + saved(),
    "comments": "# Orders\n# by day\n" + saved(),
    "separator line": "sep=;\n" + saved(sep=";"),
    "empty rows": with_line(with_line(saved(), 9, ",,,,,,"), 4, "  ") + ",,,,,,\n" * 99 + "\n",
    "empty last column": saved().replace("\n", ",\n"),
    "letter case": saved().replace("True", "TRUE").replace("False", "false"),
    "spaces": saved(sep=";").replace(";", " ; "),
    "spaces before quotes": saved(sep="|", quoting=2).replace("|", ", "),
    "spelt gaps": saved(na_rep="NA"),
    "dates": saved(date_format="%d %B %Y"),
    "thousands": saved(amounts("{:,.2f}".format)).replace('"-', '"\N{MINUS SIGN}'),
    "R's write.table": orders()
    .set_axis([str(i + 1) for i in range(60)])
    .to_csv(sep=" ", quoting=2, index_label=False, na_rep="NA"),
    "decomposed accents": saved().replace("ü", "u\N{COMBINING DIAERESIS}"),
}

REFUSED = {
    "is empty": "",
    "has no rows": "a,b\n",
    "not UTF-8": saved().encode("utf-16"),
    "Save it again": saved().encode("latin-1"),
    "has 2 fields, not 7: '1,2'": with_line(saved(), 30, "1,2"),
    "never closed": 'a,b\n1,x\n2,"y\n3,z\n',
    "row of totals": saved() + ",Total,,5,5,5,\n",
    "'EUR' is not a plain number": with_line(saved(), 1, ",,,EUR,,,"),
    "kg' is not a plain number": saved(amounts("{} kg".format)),
    "'n' is not a plain number": "n,m\n1,2\nn,m\n3,4\n",
    "decimals or thousands": "a;b\n1.234;x\n987;y\n",
    "Column 2 .* has no name": "a,,c\n1,2,3\n4,5,6\n",
    "where its header should be": "400.5,401.5,402.5,403.5\n1,2,1,2\n",
    "header should be": "weight\n1,5\n2,5\n3,5\n",
    "2 fields, but its rows have 3": "a,b\nr,1,2\ns,3,4\n",
    "spaces between fields": "size city\n1 2.5 Oslo\n2 3.5 Bern\n",
    "spacing or rows of gaps": "a,b\n1.5,2.5\n,\n,\n,\n0.5,0.1\n",
}


@pytest.mark.parametrize("name", SAME)
def test_files_as_people_save_them(write, ranges, name):
    assert_array_equal(rows_of(write(SAME[name])), rows_of(orders()))


@pytest.mark.parametrize("message", REFUSED)
def test_doubtful_files_are_refused(write, message):
    with pytest.raises(InputError, match=message):
        rows_of(write(REFUSED[message]))


def test_text_far_down_a_column_of_numbers_is_named(write):
    (source,) = opened(write("a,b\n" + "1.5,2\n" * 5000 + "oops,2\n")).sources
    with pytest.raises(InputError, match=r"'a' of x .* 'oops'"):
        numbers(source)


@pytest.mark.parametrize("suffix", ["csv.gz", "csv.bz2", "csv.zip", "zip"])
def test_compressed_files(tmp_path, ranges, suffix):
    path = tmp_path / f"t.{suffix}"
    method = {"method": "zip", "archive_name": "t.csv"} if suffix == "zip" else "infer"
    orders().to_csv(path, index=False, compression=method)
    assert is_table(path)
    assert_array_equal(numbers(opened(path).sources[0], 17, 50), rows_of(orders())[17:50])


def test_an_archive_of_several_files_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        archive.writestr("a.csv", saved())
        archive.writestr("b.csv", saved())
    with pytest.raises(InputError, match="holds 2 files"):
        opened(tmp_path / "t.zip")


def test_ranges_never_split_a_quoted_cell(write, monkeypatch):
    monkeypatch.setattr(csv, "RANGE_BYTES", 211)
    monkeypatch.setattr(csv, "RECORD_BYTES", 400)
    notes = ["a\n1,b\n2", 'say "so",\n', ",", '"', "plain"]
    frame = pd.DataFrame(
        {"v": np.arange(300) / 7, "note": np.random.default_rng(0).choice(notes, 300)}
    )
    (source,) = opened(write(saved(frame))).sources
    assert len(source.cuts()) > 20
    assert_array_equal(numbers(source), rows_of(frame))


def test_inch_marks_are_not_quotes(write, ranges):
    frame = pd.DataFrame({"size": ['5" pipe', '7"', "none"] * 67, "v": 1.5})
    assert_array_equal(rows_of(write(saved(frame, quoting=3, quotechar="'"))), rows_of(frame))


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.tuples(*[st.text('a,"\n', max_size=4)] * 2), min_size=1, max_size=5), st.data())
def test_the_last_record_end_is_where_the_writer_put_it(rows, data):
    records = [saved(pd.DataFrame([row]), header=False).encode() for row in rows]
    ends = np.cumsum([0, *map(len, records)])
    stop = data.draw(st.integers(1, ends[-1]))
    assert last_record_end(b"".join(records)[:stop], ",") == ends[ends <= stop][-1]


@pytest.mark.parametrize("width", [1, 2])
def test_rows_of_gaps_are_kept_where_gaps_are_usual(write, ranges, width):
    rng = np.random.default_rng(0)
    values = np.where(rng.random((200, width)) < 0.4, np.nan, rng.random((200, width)))
    values[-1] = np.nan
    assert_array_equal(rows_of(write(saved(pd.DataFrame(values)))), values)


@pytest.mark.parametrize("text", ["2.5,1\n-3,4e2\n", "# a b\n2.5 1\n-3 4e2\n"])
def test_a_file_of_numbers_needs_no_header(write, text):
    assert_array_equal(rows_of(write(text)), [[2.5, 1], [-3, 400]])


def test_codes_of_digits_match_codes_with_letters(write):
    y = pd.DataFrame({"seat": ["12", "12A", "7"]})
    x_rows, y_rows = map(numbers, opened(write("seat\n12\n7\n"), y).sources)
    assert_array_equal(x_rows, y_rows[[0, 2]])
