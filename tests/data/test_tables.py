"""Tables as people and spreadsheets save them."""

import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trainables.data.layouts import read_captions

EXPECTED = {"a b.jpg": ['A "big" dog, running; fast', "Собака бежит"], "é.png": ["A cat"]}
CLEAN = 'image,caption\na b.jpg,"A ""big"" dog, running; fast"\na b.jpg,Собака бежит\né.png,A cat\n'
BODY = CLEAN.partition("\n")[2]
TABS = 'a b.jpg\tA "big" dog, running; fast\na b.jpg\tСобака бежит\né.png\tA cat\n'


def read(folder, text):
    (folder / "captions.csv").write_bytes(text.encode())
    file = read_captions(folder / "captions.csv", "captions.csv")
    return {entry.image: entry.captions for entry in file.entries.values()}, file.problems


SAME = {
    "clean": CLEAN,
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "semicolons": "sep=;\n" + CLEAN.replace("g,", "g;").replace("e,", "e;").replace("dog;", "dog,"),
    "other names": " File Name , DESCRIPTION \n" + BODY,
    "title": "Our photos, May\n,\n\n" + CLEAN,
    "title like a header": "Images, captions\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,\n"),
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "repeated header": CLEAN.replace("é.png", "image,caption\né.png"),
    "no header": BODY,
    "header in another language": "Bild,Beschreibung\n" + BODY,
    "newline in a caption": CLEAN.replace("dog, ", "dog,\r\n"),
    "unquoted commas": "image,caption\n" + TABS.replace("\t", ","),
    "spaces after commas": CLEAN.replace("g,", "g, "),
    "tabs": "image\tcaption\n" + TABS,
    "tokens": TABS.replace("\t", "#0\t"),
    "tokens saved by a spreadsheet": BODY.replace(".jpg", ".jpg#1").replace(".png", ".png#0"),
    "index from pandas": "," + CLEAN.replace("\na", "\n0,a").replace("\né", "\n2,é"),
    "a column for each caption": "caption 1,caption 2,image\n"
    '"A ""big"" dog, running; fast",Собака бежит,a b.jpg\nA cat,,é.png',
}


@pytest.mark.parametrize("form", SAME)
def test_the_form_changes_nothing(tmp_path, form):
    assert read(tmp_path, SAME[form]) == (EXPECTED, [])


@pytest.mark.parametrize("delimiter", ",\t")
def test_a_stray_quote_swallows_no_rows(tmp_path, delimiter):
    rows = {"a.jpg": '"Stop says the sign', "b.jpg": "A dog", "c.jpg": 'A nail of 3"'}
    text = "".join(f"{a}{delimiter}{b}\n" for a, b in [("image", "caption"), *rows.items()])
    assert read(tmp_path, text) == ({name: [caption] for name, caption in rows.items()}, [])


def test_problems_name_their_lines(tmp_path):
    text = (
        'image,caption,split\na.jpg,"two\nlines",train\nb.jpg,,train\n,a dog,train\n'
        f"c.jpg,red, white,train\nd.jpg,...,train\ne.jpg,{'long ' * 1001},train\n"
    )
    _, problems = read(tmp_path, text)
    expected = {4: "is empty", 5: "no image", 6: "4 fields", 7: "no words", 8: "limit of 5,000"}
    for problem, (line, cause) in zip(problems, expected.items(), strict=True):
        assert problem.startswith(f"captions.csv, line {line}:")
        assert cause in problem


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(
    captions=st.lists(st.text('aé犬 ,;|\t"\n\r#\u2028', max_size=12), min_size=1, max_size=4),
    delimiter=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    order=st.sampled_from([1, -1]),
)
def test_whatever_a_csv_writer_writes_is_read_back(cache, captions, delimiter, quoting, order):
    rows = {f"{number}.jpg": f"{caption}x{caption}" for number, caption in enumerate(captions)}
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, quoting=quoting)
    writer.writerows(row[::order] for row in [("image", "caption"), *rows.items()])
    expected = {name: [" ".join(caption.split())] for name, caption in rows.items()}
    assert read(cache, text.getvalue()) == (expected, [])
