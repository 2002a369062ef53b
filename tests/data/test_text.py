import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trainables.data.text import words
from trainables.metrics.tokenizer import tokenize

CASES = {
    "A dog's 2 T-shirts, (red)!": "a dog 's t-shirts red",
    "The dog 's ball does n't bounce .": "the dog 's ball does n't bounce",
    "He can’t; she cannot...": "he ca n't she can not",
    "'Stop' at the 3rd dogs' bowl--now": "stop at the dogs bowl now",
    "black/white at five o'clock": "black/white at five o'clock",
    "Cafe\u0301 NAÏVE Straße": "café naïve straße",
    "Собака бежит. ΔΡΟΜΟΣ": "собака бежит δρομος",
    "एक कुत्ता दौड़ रहा है।": "एक कुत्ता दौड़ रहा है",
    "ဘောလုံး ឆ្កែ": "ဘောလုံး ឆ្កែ",
    "سگ می\u200cدود": "سگ می\u200cدود",
    "一只狗，在跑。 ❤️": "一只狗 在跑",
}


@pytest.mark.parametrize("caption", CASES)
def test_words(caption):
    assert words(caption) == CASES[caption].split()


@pytest.mark.parametrize("caption", CASES)
def test_generated_words_survive_scoring(caption):
    generated = words(caption)
    assert set(tokenize(" ".join(generated))) <= set(tokenize(caption))


@settings(derandomize=True, max_examples=500, database=None)
@given(st.text(st.sampled_from("nts'd-/&1 .İΣé\u0301\u200d\xad’") | st.characters(), max_size=12))
def test_words_of_words_are_the_same(caption):
    once = words(caption)
    assert words(" ".join(once)) == once
