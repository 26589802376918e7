"""transformers' tokenizer files, from the vocabulary in a GGUF header."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tensorferry.errors import InputError

Json = dict[str, Any]

_UNKNOWN, _CONTROL, _USER_DEFINED = 2, 3, 4
_SPECIAL = {"bos": "bos", "eos": "eos", "unk": "unknown", "pad": "padding"}
_SPACE = "\u2581"

# How text is cut into words before the merges apply, by the header's `pre`. The others use GPT-2's way.
_CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD, _SPACES = r"[^\r\n\p{L}\p{N}]?", r"\s*[\r\n]+|\s+(?!\S)|\s+"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_QWEN_WORDS = "|".join([_CONTRACTIONS, _LEAD + r"\p{L}+", r"\p{N}", r" ?[^\s\p{L}\p{N}]+[\r\n]*", _SPACES])
_LLAMA_3_WORDS = _QWEN_WORDS.replace(r"|\p{N}|", r"|\p{N}{1,3}|")
_TEKKEN_WORDS = "|".join(
    [
        f"{_LEAD}{_UPPER}*{_LOWER}+",
        f"{_LEAD}{_UPPER}+{_LOWER}*",
        r"\p{N}",
        r" ?[^\s\p{L}\p{N}]+[\r\n/]*",
        _SPACES,
    ]
)
_WORDS = {
    **dict.fromkeys(("llama3", "llama-v3", "llama-bpe", "falcon3", "pixtral", "smaug-bpe"), _LLAMA_3_WORDS),
    **dict.fromkeys(("qwen2", "deepseek-r1-qwen", "megrez"), _QWEN_WORDS),
    "tekken": _TEKKEN_WORDS,
}
_LIKE_GPT2 = ("default", "gpt-2", "smollm")
# These take a word that is in the vocabulary whole, even if no merges lead to it, and begin a text with a token.
_LIKE_LLAMA_3 = ("llama3", "llama-v3", "llama-bpe", "falcon3", "pixtral", "tekken")


def tokenizer_files(header: Mapping[str, Any], warn: Callable[[str], None]) -> dict[str, Json]:
    """tokenizer.json and tokenizer_config.json, or nothing if the header has no tokenizer of a kind we know."""
    ggml = {key.removeprefix("tokenizer.ggml."): value for key, value in header.items()}
    if ggml.get("model") not in ("llama", "gpt2") or "tokens" not in ggml:
        return {}
    tokens = _list_of(str, ggml, "tokens")
    kinds = _list_of(int, ggml, "token_type", len(tokens)) if "token_type" in ggml else [1] * len(tokens)
    ids = {token: number for number, token in enumerate(tokens)}
    special = {role: _token(tokens, ggml, key) for role, key in _SPECIAL.items()}
    is_sentencepiece = ggml["model"] == "llama"
    takes_whole_words = str(ggml.get("pre")) in _LIKE_LLAMA_3
    adds = {
        "bos": bool(ggml.get("add_bos_token", is_sentencepiece or takes_whole_words)),
        "eos": bool(ggml.get("add_eos_token")),
    }

    before, after = ([token] if adds[role] and (token := special[role]) else [] for role in adds)
    tokenizer = {
        "version": "1.0",
        "added_tokens": [
            _added_token(number, token, is_special=kind != _USER_DEFINED or token in special.values())
            for number, (token, kind) in enumerate(zip(tokens, kinds, strict=True))
            if ids[token] == number
            and (kind in (_UNKNOWN, _CONTROL, _USER_DEFINED) or token in special.values())
        ],
        **(_sentencepiece_steps(ggml) if is_sentencepiece else _byte_level_steps(ggml, warn)),
        "post_processor": _template(before, after, ids),
        "model": {
            "type": "BPE",
            "unk_token": special["unk"] if is_sentencepiece else None,
            "fuse_unk": is_sentencepiece,
            "byte_fallback": is_sentencepiece,
            "ignore_merges": takes_whole_words,
            "vocab": ids,
            "merges": _merges(ggml, tokens, ids),
        },
    }
    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        **{f"{role}_token": token for role, token in special.items()},
        **{f"add_{role}_token": value for role, value in adds.items()},
        "clean_up_tokenization_spaces": False,
        "model_input_names": ["input_ids", "attention_mask"],
    }
    if isinstance(template := header.get("tokenizer.chat_template"), str):
        config["chat_template"] = template
    return {"tokenizer.json": tokenizer, "tokenizer_config.json": config}


def _list_of(kind: type, ggml: Mapping[str, Any], key: str, length: int | None = None) -> list[Any]:
    values = ggml.get(key)
    if not isinstance(values, list) or length not in (None, len(values)) or {*map(type, values)} - {kind}:
        raise InputError(f"tokenizer.ggml.{key} is missing or damaged; name a tokenizer with --config")
    # A tokenizer's files cannot hold bytes that are not UTF-8.
    return [value.encode(errors="backslashreplace").decode() for value in values] if kind is str else values


def _token(tokens: Sequence[str], ggml: Mapping[str, Any], role: str) -> str | None:
    number = ggml.get(f"{role}_token_id")
    return tokens[number] if isinstance(number, int) and 0 <= number < len(tokens) else None


def _merges(ggml: Mapping[str, Any], tokens: Sequence[str], ids: Mapping[str, int]) -> list[tuple[str, str]]:
    """The header's, or for SentencePiece every way to join two tokens into a third, the best score first."""
    if "merges" in ggml or ggml["model"] == "gpt2":
        pairs = [merge.partition(" ")[::2] for merge in _list_of(str, ggml, "merges")]
        if not all(left in ids and right in ids and left + right in ids for left, right in pairs):
            raise InputError("tokenizer.ggml.merges names tokens that are not in the vocabulary")
        return pairs
    scores = dict(zip(tokens, _list_of(float, ggml, "scores", len(tokens)), strict=True))
    cuts = ((token[:at], token[at:]) for token in ids for at in range(1, len(token)))
    pairs = [(left, right) for left, right in cuts if left in ids and right in ids]
    return sorted(pairs, key=lambda pair: (-scores[pair[0] + pair[1]], -len(pair[0]), -len(pair[1])))


def _added_token(number: int, text: str, *, is_special: bool) -> Json:
    exact = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return {"id": number, "content": text, **exact, "special": is_special}


def _sentencepiece_steps(ggml: Mapping[str, Any]) -> Json:
    leading_space = bool(ggml.get("add_space_prefix", True))
    decoders: list[Json] = [
        {"type": "Replace", "pattern": {"String": _SPACE}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
        {"type": "Strip", "content": " ", "start": int(leading_space), "stop": 0},
    ]
    scheme = "first" if leading_space else "never"
    return {
        "pre_tokenizer": {
            "type": "Metaspace",
            "replacement": _SPACE,
            "prepend_scheme": scheme,
            "split": False,
        },
        "decoder": {"type": "Sequence", "decoders": decoders},
    }


def _byte_level_steps(ggml: Mapping[str, Any], warn: Callable[[str], None]) -> Json:
    kind = str(ggml.get("pre", "default"))
    words = _WORDS.get(kind)
    if not words and kind not in _LIKE_GPT2:
        warn(f"the tokenizer cuts text as GPT-2's does, since {kind!r} is not known; see --config")
    to_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": not words}
    split = {"type": "Split", "pattern": {"Regex": words}, "behavior": "Isolated", "invert": False}
    digits = {"type": "Digits", "individual_digits": True}
    first = [split] if words else [digits] if kind == "smollm" else []
    return {"pre_tokenizer": {"type": "Sequence", "pretokenizers": [*first, to_bytes]}, "decoder": to_bytes}


def _template(before: Sequence[str], after: Sequence[str], ids: Mapping[str, int]) -> Json:
    """The step that puts the special tokens around a text."""

    def around(text: str, type_id: int) -> list[Json]:
        pieces = [
            *(("SpecialToken", t) for t in before),
            ("Sequence", text),
            *(("SpecialToken", t) for t in after),
        ]
        return [{kind: {"id": name, "type_id": type_id}} for kind, name in pieces]

    return {
        "type": "TemplateProcessing",
        "single": around("A", 0),
        "pair": around("A", 0) + around("B", 1),
        "special_tokens": {
            token: {"id": token, "ids": [ids[token]], "tokens": [token]} for token in (*before, *after)
        },
    }
