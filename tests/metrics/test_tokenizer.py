import json
import random
import shutil
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trainables.metrics.java import run_java, scorer_folder
from trainables.metrics.tokenizer import tokenize

needs_java = pytest.mark.skipif(not shutil.which("java"), reason="needs Java")

# What the Java pipeline gives.
OFFICIAL = {
    "A dog's T-shirt (red).": "a dog 's t-shirt -lrb- red -rrb-",
    'They can\'t, cannot... "stop"!': "they ca n't can not stop",
    "St. Mary’s, Washington D.C. at 3:30pm": "st. mary 's washington d.c. at 3:30 pm",
    "Rock'n'roll at 5 o'clock -- wow!!": "rock 'n' roll at 5 o'clock wow !!",
    "black/white M&M's, $1,000 or £5; 50%": "black/white m&m 's $ 1,000 or # 5 50 %",
    "A 2 1/2 foot dog.Another dog": "a 2\xa01/2 foot dog.another dog",
    "a <unk> on a <unk> 😀": "a <unk> on a <unk>",
    "The letter B.": "the letter b",
    "Собака бежит. Café": "собака бежит café",
    "...": "",
}


def official(captions):
    """pycocoevalcap's steps, with the same words after each caption, and no file written."""
    from pycocoevalcap.tokenizer.ptbtokenizer import PUNCTUATIONS

    jar = scorer_folder("tokenizer") / "stanford-corenlp-3.4.1.jar"
    command = ["-cp", str(jar), "edu.stanford.nlp.process.PTBTokenizer"]
    text = "".join(f"{' '.join(caption.split())}\nA dog\n" for caption in captions)
    lines = run_java([*command, "-preserveLines", "-lowerCase"], text=text, seconds=300)
    rows = lines.split("\n")[::2][: len(captions)]
    return [[word for word in row.split(" ") if word and word not in PUNCTUATIONS] for row in rows]


def disagreements(captions):
    pairs = zip(captions, official(captions), strict=True)
    return [(caption, tokens) for caption, tokens in pairs if tokenize(caption) != tokens]


@pytest.mark.parametrize("caption", OFFICIAL)
def test_known_cases(caption):
    assert " ".join(tokenize(caption)) == OFFICIAL[caption]


@settings(derandomize=True, max_examples=300, database=None)
@given(st.text(st.sampled_from("|||<a =\"'>@.\r\n\x0b\x85\u2028") | st.characters(codec="utf-8")))
def test_no_text_can_break_a_scorers_line(caption):
    line = " ".join(tokenize(caption))
    assert len(line.splitlines()) <= 1
    assert "|||" not in line


@needs_java
def test_equals_java_on_dense_punctuation():
    rng = random.Random(0)
    words = "a The man's T-shirt 3 10 2.5 St etc U.S no I A can't n s café o'clock 1/2 TV 90s"
    marks = [*".,;:!?'\"()-/&#$%*[]’“”—‘", "...", "--", ". ", ", ", *" " * 20]

    def piece():
        return rng.choice(words.split()) + "".join(rng.choices(marks, k=rng.randint(1, 2)))

    captions = [piece() + piece() + piece() for _ in range(5_000)]
    assert disagreements([*OFFICIAL, *captions]) == []


@needs_java
def test_equals_java_on_flickr8k(real_data):
    lines = (real_data / "flickr8k/Flickr8k.token.txt").read_text().splitlines()
    assert disagreements([line.split("\t")[1] for line in lines]) == []


@needs_java
@pytest.mark.parametrize("part", ["val", pytest.param("train", marks=pytest.mark.slow)])
def test_equals_java_on_coco(part):
    with zipfile.ZipFile(scorer_folder("spice") / "spice-1.0.jar") as jar:
        content = json.loads(jar.read(f"coco/annotations/captions_{part}2014.json"))
    assert disagreements([record["caption"] for record in content["annotations"]]) == []
