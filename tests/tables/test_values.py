import base64
import json

import pandas as pd

from opik_verify_nb.evidence.text import original
from opik_verify_nb.sources.values import content_text, output_text, without_images


def png(size, fill=b"x"):
    return base64.b64encode(b"\x89PNG\r\n\x1a\n".ljust(size, fill)).decode()


def test_an_inline_image_is_named_and_the_question_kept():
    text = content_text([{"url": f"data:image/png;base64,{png(150_000)}"}, "What is it?"])
    assert "[image, 150 KB]" in text
    assert "What is it?" in text
    assert len(text) < 80


def test_images_of_one_size_still_differ_with_or_without_a_prefix():
    assert content_text(png(3000)).startswith("[image, 3 KB]")
    assert content_text(png(3000)) != content_text(png(3000, b"y"))
    assert content_text(png(3000)) == content_text(f"data:image/png;base64,{png(3000)}")


def test_a_column_names_images_as_single_values_do():
    texts = [f"See {png(3000)} here", None, "The path a/9j/b is no image"]
    column = without_images(pd.Series(texts, dtype="string[pyarrow]"))
    assert column.dropna().tolist() == [content_text(texts[0]), texts[2]]


def test_an_output_keeps_its_tool_calls():
    calls = [{"name": "refund", "arguments": {"amount": 500}}]
    whole = output_text({"input": "q", "output": "Done.", "tool_calls": calls})
    assert json.loads(whole) == {"output": "Done.", "tool_calls": calls}
    assert output_text({"input": "q", "output": "Done.", "tool_calls": []}) == "Done."
    assert [output_text(None), output_text({"output": None})] == [None, ""]


def test_half_an_emoji_is_kept_at_any_depth():
    assert original(content_text("cut \ud83d")) == "cut \ud83d"
    assert original(content_text({"a": ["\ud83d"]})) == '{"a":["\ud83d"]}'


def test_text_that_was_made_storable_stays_as_it_is():
    assert content_text(content_text("cut \ud83d")) == content_text("cut \ud83d")
