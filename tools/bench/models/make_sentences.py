"""Writes real sentences for --inputs: make_sentences.py TOKENIZER.json SENTENCES.json.

They are a random sample of the Python language reference, which comes with the pinned interpreter.
"""

import json
import random
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from pydoc_data.topics import topics

from tokenizers import Tokenizer  # type: ignore[import-not-found]

COUNT = 128


def sentences() -> Iterator[str]:
    """Of the prose only: code and lists are indented or marked, and headings end in a rule."""
    for paragraph in "\n\n".join(topics.values()).split("\n\n"):
        if paragraph[:1].isupper() and paragraph.rstrip().endswith((".", ":")):
            yield from re.split(r"(?<!e\.g\.)(?<!i\.e\.)(?<=[.?!]) (?=[A-Z])", " ".join(paragraph.split()))


def main() -> None:
    tokenizer = Tokenizer.from_file(sys.argv[1])
    tokenizer.no_padding()
    chosen = tokenizer.encode_batch(random.Random(0).sample(sorted(set(sentences())), COUNT))
    requests = [
        {"input_ids": [each.ids], "attention_mask": [each.attention_mask], "token_type_ids": [each.type_ids]}
        for each in chosen
    ]
    Path(sys.argv[2]).write_text(json.dumps(requests))


if __name__ == "__main__":
    main()
