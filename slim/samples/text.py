"""Text as token ids, by a Hugging Face tokenizer on this machine."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from slim.errors import InputError, first_line
from slim.graph import Array, Port
from slim.samples.names import required_ports
from slim.samples.ports import describe
from slim.samples.preprocessing import Preprocessing
from slim.samples.records import Part

Text: TypeAlias = str | tuple[str, str]

DEFAULT_MAX_TOKENS = 512
_PAD_TOKENS = ("[PAD]", "<pad>", "<|pad|>", "<|endoftext|>")


def takes_text(ports: Sequence[Port], preprocessing: Preprocessing) -> bool:
    return preprocessing.tokenizer is not None or required_ports(ports)[0].dtype == "string"


def text_parts(
    texts: Sequence[tuple[str, Text]], ports: Sequence[Port], preprocessing: Preprocessing
) -> list[Part]:
    """A part for each (origin, text). Where the model's length is free, each text keeps its own."""
    if preprocessing.tokenizer is None:
        name = required_ports(ports)[0].name
        return [Part(origin, {name: np.array([text], object)}) for origin, text in texts]
    roles = _roles(ports)
    *batch, length = roles["ids"].dims or (None,)
    length = length if isinstance(length, int) else None
    encodings, pad_id = _encode(Path(preprocessing.tokenizer), [text for _, text in texts], length)
    if length is None and batch and isinstance(batch[0], int) and batch[0] > 1:
        length = max(len(encoding) for encoding in encodings)

    def padded(encoding: Any, role: str) -> Array:
        values = getattr(encoding, role)
        filler = [pad_id if role == "ids" else 0] * ((length or 0) - len(values))
        return np.array([values + filler], np.int32)

    return [
        Part(origin, {port.name: padded(encoding, role) for role, port in roles.items()})
        for (origin, _), encoding in zip(texts, encodings, strict=True)
    ]


def _roles(ports: Sequence[Port]) -> dict[str, Port]:
    """By the field of an encoding, the input that takes it."""
    roles: dict[str, Port] = {}
    for port in ports:
        if re.search("type_id|segment", port.name, re.IGNORECASE):
            role = "type_ids"
        elif any(port is required for required in required_ports(ports)):
            role = "attention_mask" if "mask" in port.name.lower() else "ids"
        else:
            continue
        if role in roles:
            raise InputError(f"a tokenizer cannot fill the input {describe(port)}; use a file.py:function")
        roles[role] = port
    if "ids" not in roles:
        raise InputError("the model has no input for token ids; leave out --tokenizer")
    return roles


def _encode(path: Path, texts: list[Text], length: int | None) -> tuple[list[Any], int]:
    """The texts' encodings, cut but not padded, and the id to pad with."""
    from tokenizers import Tokenizer

    file = next((path / name for name in ("tokenizer.json", "vocab.txt") if (path / name).is_file()), path)
    if not file.is_file():
        raise InputError(
            f"found no tokenizer.json or vocab.txt at {path}; slim downloads nothing, so save one there"
        )
    try:
        settings_file = file.with_name("tokenizer_config.json")
        settings = json.loads(settings_file.read_bytes()) if settings_file.is_file() else {}
        spec = _bert_spec(file, settings) if file.suffix == ".txt" else json.loads(file.read_bytes())
        stated = (spec.get("truncation") or {}).get("max_length") or settings.get("model_max_length")
        limit = length or min(stated or DEFAULT_MAX_TOKENS, DEFAULT_MAX_TOKENS)
        truncation = {"max_length": limit, "strategy": "LongestFirst", "direction": "Right", "stride": 0}
        tokenizer: Any = Tokenizer.from_str(json.dumps(spec | {"truncation": truncation, "padding": None}))
        # transformers still pins tokenizers below 1.0, where there is no compile step.
        tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
        pad_ids = [(spec.get("padding") or {}).get("pad_id"), *map(tokenizer.token_to_id, _PAD_TOKENS), 0]
        return tokenizer.encode_batch(texts), next(pad for pad in pad_ids if pad is not None)
    except Exception as error:  # the library raises plain Exception
        raise InputError(
            f"cannot use the tokenizer {file} ({first_line(error)}); give a tokenizer.json"
        ) from error


def _bert_spec(vocabulary: Path, settings: dict[str, Any]) -> dict[str, Any]:
    """The tokenizer.json that a BERT vocab.txt stands for."""
    ids = {token: at for at, token in enumerate(vocabulary.read_text("utf-8-sig").rstrip("\n").split("\n"))}
    is_uncased = not any(token.istitle() for token in ids if token.isascii() and token.isalpha())
    return {
        "version": "1.0",
        "added_tokens": [],
        "normalizer": {
            "type": "BertNormalizer",
            "clean_text": True,
            "handle_chinese_chars": True,
            "strip_accents": settings.get("strip_accents"),
            "lowercase": settings.get("do_lower_case", is_uncased),
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {
            "type": "BertProcessing",
            "cls": ["[CLS]", ids["[CLS]"]],
            "sep": ["[SEP]", ids["[SEP]"]],
        },
        "model": {
            "type": "WordPiece",
            "vocab": ids,
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
        },
    }
