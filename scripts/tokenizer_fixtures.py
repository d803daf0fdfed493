"""Writes tests/fixtures/tokenizers/: tiny tokenizers, with the ids and texts that AutoTokenizer returns.

    python scripts/tokenizer_fixtures.py                         expected values for the tiny tokenizers
    python scripts/tokenizer_fixtures.py --train                 retrains them first; ties break at random
    python scripts/tokenizer_fixtures.py --real ../shared/data   counts and hashes for real checkpoints

Needs tokenizers and transformers.
"""

import argparse
import json
import random
import shutil
import struct
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)
from transformers import AutoTokenizer, TokenizersBackend

FIXTURES = Path(__file__).resolve().parent.parent / "tests/fixtures/tokenizers"
REAL_CHECKPOINTS = [
    "openai-community/gpt2",
    "distilbert/distilgpt2",
    "openai-community/openai-gpt",
    "google-bert/bert-base-uncased",
    "google-bert/bert-base-cased",
    "distilbert/distilbert-base-uncased",
    "FacebookAI/roberta-base",
    "sentence-transformers/all-MiniLM-L6-v2",
    "google-t5/t5-small",
    "google/flan-t5-small",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "EleutherAI/pythia-70m",
    "EleutherAI/gpt-neo-125m",
]
CORPUS = [
    "The norm comes first in the new models, and it came after the sum in the old ones.",
    "It's the stream that grows; we'll see they've normalized 12 layers, 768 wide, in 2024!",
    "I don't think the layer's mean is zero?  ## Notes:\n\n    return (x - mean) / sigma\t# done\r\n",
    "Caf\xe9 na\xefve \xfcber нормализация нормы 归一化 归一化 \U0001f642 aaaa aaaaaaaa a\0b a\0b",
]
TEXTS = [
    "",
    " ",
    "The norm comes first.",
    "  It's 12345, isn't it ?  WE'LL see \n\n  ## Notes\r\n\tend  ",
    "Caf\xe9 cafe\u0301 \u0130stanbul ΟΔΟΣ \ufb01ne \uff21\uff22 \xbd\u2167 a\u0301\u0323",
    "Нормализация слоя, 归一化。 한국어 \u1112\u1161\u11ab 가\u11a7 ｶﾞ تطبيع सामान्यीकरण การทำ",
    "\U0001f642 \U0001f468\u200d\U0001f469\u200d\U0001f467 a\xa0b\u2003c\u180ed\u200be\x85f\ufffd\u2581g",
    "a\0b \0 \x01\x7f ggggggg of____________ " + "a" * 101,
    "<s>one</s> two <mask> x<unk>[MASK] [SEP]<|endoftext|><|endoftext|> <|endof <0x41>",
    "a  <left>  b  <right>  c prenorm prenorms _prenorm PRENORM<new><new>er <tool>\n     d",
]
PAIR = ["The norm comes first.", " the sum"]
SETTING_TEXTS = [
    "The Caf\xe9 cafe\u0301 归一  12 norm , it ' s do not . ",
    "<s> the</s>a <mask> a [MASK]<|endoftext|> <new> a <tool> a<extra_id_1>",
]
CLEAN_UP = "clean_up_tokenization_spaces"
STRIPPING_TOKEN = {"content": "<new>", "lstrip": True, "rstrip": True, "normalized": False}
TOKEN_DECODER = {"901": {"content": "<tool>", "special": True}, "900": {**STRIPPING_TOKEN, "special": False}}
LLAMA = {"tokenizer_class": "LlamaTokenizerFast"}
# Each case is a tiny tokenizer, a model_type, tokenizer_config.json, and optionally other files.
SETTING_CASES: list[tuple[Any, ...]] = [
    ("added", "gpt2", {}),
    ("added", "gpt_neo", {"tokenizer_class": "PreTrainedTokenizerFast"}),
    ("added", "gpt_neox", {}),
    ("added", "llama", {"tokenizer_class": "GPT2Tokenizer"}),
    ("added", "olmo2", {"tokenizer_class": "GPT2Tokenizer"}),
    ("added", "qwen2", {"tokenizer_class": "GPT2Tokenizer"}),
    ("added", "qwen3", {"tokenizer_class": "GPT2Tokenizer"}),
    (
        "added",
        "qwen3",
        {"add_prefix_space": True, "eos_token": "<new>", "added_tokens_decoder": TOKEN_DECODER},
    ),
    (
        "added",
        "gpt2",
        {"added_tokens_decoder": TOKEN_DECODER},
        {"special_tokens_map.json": {"eos_token": "a"}},
    ),
    ("added", "llama", {"added_tokens_decoder": TOKEN_DECODER}),
    ("added", "llama", {}, {"config.json": {"model_type": "llama", "tokenizer_class": "GPTNeoXTokenizer"}}),
    ("gpt2", "gpt2", {"add_prefix_space": True}),
    ("gpt2", "opt", {"add_bos_token": True, "add_eos_token": True}),
    ("gpt2", "gpt2", {"split_special_tokens": True}, {"added_tokens.json": {"<new>": 340}}),
    ("gpt2", "gpt2", {CLEAN_UP: True}),
    ("gpt2", "gpt2", {CLEAN_UP: True, f"{CLEAN_UP}_for_bpe_even_though_it_will_corrupt_output": True}),
    ("gpt2", "gpt2", {"pad_token": "<tool>", "mask_token": {**STRIPPING_TOKEN, "__type": "AddedToken"}}),
    ("gpt2", "gpt2", {"eos_token": "<s>"}, {"special_tokens_map.json": {"eos_token": STRIPPING_TOKEN}}),
    ("gpt2", "gpt2", {"additional_special_tokens": ["<tool>"], "image_token": "<new>"}),
    ("gpt2", "gpt2", {"extra_special_tokens": ["<tool>"], "additional_special_tokens": ["<new>"]}),
    ("gpt2", "gpt2", {"extra_special_tokens": {"tool_token": "<tool>"}}),
    ("gpt2", "gpt2", {"model_specific_special_tokens": {"tool_token": "<tool>"}}),
    ("gpt2", "gpt2", {}, {"special_tokens_map.json": {"additional_special_tokens": ["<tool>"]}}),
    ("legacy-gpt2", "opt", {"add_bos_token": True, "add_eos_token": True, "eos_token": "</s>"}),
    ("legacy-gpt2", "gpt2", {"add_bos_token": True, "bos_token": None}),
    ("roberta", "roberta", {"add_prefix_space": True, "sep_token": "<tool>"}),
    ("roberta", "gpt_neox", {}),
    ("llama3", "llama", LLAMA),
    ("llama2", "llama", LLAMA),
    ("llama2", "llama", {**LLAMA, "legacy": True}),
    ("llama2", "llama", {**LLAMA, "add_prefix_space": False}),
    ("llama2", "mistral", {**LLAMA, "add_prefix_space": False}),
    (
        "llama2",
        "llama",
        {"added_tokens_decoder": {"1": {"content": "<s>", "normalized": True, "special": True}}},
    ),
    ("gemma", "gemma3_text", {}),
    ("bloom", "bloom", {"tokenizer_class": "BloomTokenizerFast"}),
    ("openai-gpt", "openai-gpt", {"do_lower_case": False}),
    ("legacy-bert", "bert", {"cls_token": "[CLS]"}, {"added_tokens.json": {"[MASK]": 4, "[CLS]": 2}}),
    ("bert", "bert", {"do_lower_case": False}),
    ("bert", "bert", {"do_lower_case": False, "strip_accents": True}),
    ("bert", "distilbert", {"tokenizer_class": "DistilBertTokenizer", "strip_accents": False}),
    ("bert", "bert", {"tokenize_chinese_chars": False, "unk_token": "[PAD]", CLEAN_UP: True}),
    ("t5", "t5", {}),
    ("t5", "t5", {"extra_ids": 2, CLEAN_UP: True}),
    ("t5", "xlm-roberta", {}),
    ("other-unigram", "xlm-roberta", {"add_prefix_space": False}),
]
LLAMA3_REGEX = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
BLOOM_REGEX = " ?[^(\\s|[.,!?…。，、।۔،])]+"
METASPACE = "\u2581"
BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]
BERT_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]


def write_json(path: Path, value: object) -> None:
    path.write_text(json.dumps(value, ensure_ascii=False, separators=(",", ":")) + "\n", encoding="utf-8")


def build_charsmap(rules: dict[str, str]) -> bytes:
    """SentencePiece's format: a double-array trie, in which child c of a node is at the node's base ^ c."""
    leaves: dict[bytes, int] = {}
    replacements = b""
    for source, target in rules.items():
        leaves[source.encode()] = len(replacements)
        replacements += target.encode() + b"\0"
    units = {0: 0}
    bases = {0}

    def insert_children(prefix: bytes, node_index: int) -> None:
        labels = {(key + b"\0")[len(prefix)] for key in leaves if key.startswith(prefix)}
        base = next(b for b in range(256) if b not in bases and all(b ^ c not in units for c in labels))
        bases.add(base)
        units[node_index] |= (node_index ^ base) << 10 | (prefix in leaves) << 8
        units.update({base ^ c: c or 1 << 31 | leaves[prefix] for c in labels})
        for label in sorted(labels - {0}):
            insert_children(prefix + bytes([label]), base ^ label)

    insert_children(b"", 0)
    return struct.pack("<257I", 1024, *(units.get(i, 0) for i in range(256))) + replacements


def train_tokenizer(model: models.Model, trainer: trainers.Trainer, **stages: object) -> Tokenizer:
    tokenizer = Tokenizer(model)
    for name, stage in stages.items():
        setattr(tokenizer, name, stage)
    tokenizer.train_from_iterator(CORPUS * 4, trainer)
    return tokenizer


def create_bpe_trainer(size: int, special: Sequence[str | AddedToken], **options: object) -> trainers.Trainer:
    settings: dict[str, Any] = {"vocab_size": size, "special_tokens": special, **options}
    return trainers.BpeTrainer(show_progress=False, **settings)


def edit_model(tokenizer: Tokenizer, **model_fields: object) -> Tokenizer:
    """Changes the model's fields, and makes the byte tokens ordinary ones, as in published files."""
    document = json.loads(tokenizer.to_str())
    document["model"].update(model_fields)
    document["added_tokens"] = [t for t in document["added_tokens"] if t["content"] not in BYTE_TOKENS]
    return Tokenizer.from_str(json.dumps(document))


def train_byte_level(
    special: Sequence[str | AddedToken], *first: pre_tokenizers.PreTokenizer, **stages: object
) -> Tokenizer:
    regex = not any(isinstance(stage, pre_tokenizers.Split) for stage in first)
    last = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=regex)
    trainer = create_bpe_trainer(340, special, initial_alphabet=pre_tokenizers.ByteLevel.alphabet())
    pre_tokenizer = pre_tokenizers.Sequence([*first, last]) if first else last
    return train_tokenizer(
        models.BPE(), trainer, pre_tokenizer=pre_tokenizer, decoder=decoders.ByteLevel(), **stages
    )


def create_template(single: str, **ids: int) -> processors.PostProcessor:
    names = [name for name in single.split() if name != "$A"]
    return processors.TemplateProcessing(single, special_tokens=list(zip(names, ids.values(), strict=True)))


def train_byte_fallback(strip: bool, **stages: object) -> Tokenizer:
    steps = [decoders.Replace(METASPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer = train_tokenizer(
        models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True),
        create_bpe_trainer(400, ["<unk>", "<s>", "</s>", *BYTE_TOKENS], limit_alphabet=45),
        decoder=decoders.Sequence(steps + [decoders.Strip(" ", 1, 0)] * strip),
        post_processor=create_template("<s> $A", bos=1),
        **stages,
    )
    return edit_model(tokenizer)


def train_unigram(special: list[str], **stages: object) -> Tokenizer:
    trainer = trainers.UnigramTrainer(
        vocab_size=120 + len(special), special_tokens=special, unk_token="<unk>", show_progress=False
    )
    return train_tokenizer(models.Unigram(), trainer, **stages)


def train_pipelines() -> dict[str, Tokenizer]:
    rules = {"\ufb01": "fi", "\uff21": "A", "e\u0301": "\xe9", "\uff76": "\u30ab", "\x01": "", "\xa0": " "}
    bert = {"normalizer": normalizers.BertNormalizer(), "pre_tokenizer": pre_tokenizers.BertPreTokenizer()}
    tokenizers = {
        "gpt2": train_byte_level(["<|endoftext|>"]),
        "roberta": train_byte_level(
            ["<s>", "<pad>", "</s>", "<unk>", AddedToken("<mask>", lstrip=True)],
            post_processor=processors.RobertaProcessing(("</s>", 2), ("<s>", 0)),
        ),
        "added": train_byte_level(
            ["<|endoftext|>"], pre_tokenizers.Digits(individual_digits=True), normalizer=normalizers.NFC()
        ),
        "llama3": edit_model(
            train_byte_level(
                ["<s>"],
                pre_tokenizers.Split(Regex(LLAMA3_REGEX), "isolated"),
                post_processor=processors.Sequence(
                    [processors.ByteLevel(), create_template("<s> $A", bos=0)]
                ),
            ),
            ignore_merges=True,
        ),
        "bloom": train_byte_level(
            ["<unk>", "<s>", "</s>"], pre_tokenizers.Split(Regex(BLOOM_REGEX), "isolated")
        ),
        "llama2": train_byte_fallback(
            True,
            normalizer=normalizers.Sequence(
                [normalizers.Prepend(METASPACE), normalizers.Replace(" ", METASPACE)]
            ),
        ),
        "mistral": train_byte_fallback(
            True, pre_tokenizer=pre_tokenizers.Metaspace(METASPACE, "first", split=False)
        ),
        "gemma": train_byte_fallback(
            False,
            normalizer=normalizers.Replace(" ", METASPACE),
            pre_tokenizer=pre_tokenizers.Split(" ", "merged_with_previous"),
        ),
        "openai-gpt": train_tokenizer(
            models.BPE(unk_token="<unk>", end_of_word_suffix="</w>"),
            create_bpe_trainer(170, ["<unk>"], end_of_word_suffix="</w>"),
            decoder=decoders.BPEDecoder(),
            **bert,
        ),
        "bert": train_tokenizer(
            models.WordPiece(unk_token="[UNK]"),
            trainers.WordPieceTrainer(vocab_size=170, special_tokens=BERT_TOKENS, show_progress=False),
            post_processor=create_template("[CLS] $A [SEP]", cls=2, sep=3),
            decoder=decoders.WordPiece(),
            **bert,
        ),
        "t5": train_unigram(
            ["<pad>", "</s>", "<unk>"],
            normalizer=normalizers.Sequence(
                [normalizers.Precompiled(build_charsmap(rules)), normalizers.Replace(Regex(" {2,}"), " ")]
            ),
            pre_tokenizer=pre_tokenizers.Sequence(
                [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
            ),
            post_processor=create_template("$A </s>", eos=1),
            decoder=decoders.Metaspace(),
        ),
        # The last two cover the stages and options that no family above uses.
        "other-unigram": edit_model(
            train_unigram(
                ["<unk>", *BYTE_TOKENS],
                normalizer=normalizers.Sequence([normalizers.NFKC(), normalizers.Lowercase()]),
                pre_tokenizer=pre_tokenizers.Sequence(
                    [
                        pre_tokenizers.Punctuation("merged_with_next"),
                        pre_tokenizers.Metaspace(METASPACE, "never"),
                    ]
                ),
                decoder=decoders.Sequence([decoders.ByteFallback(), decoders.Metaspace(METASPACE, "never")]),
            ),
            byte_fallback=True,
        ),
        "other-bpe": train_tokenizer(
            models.BPE(unk_token="<unk>", fuse_unk=True, continuing_subword_prefix="##"),
            create_bpe_trainer(170, ["<unk>", "<s>", "</s>"], continuing_subword_prefix="##"),
            normalizer=normalizers.Sequence(
                [normalizers.Strip(), normalizers.NFKD(), normalizers.StripAccents()]
            ),
            pre_tokenizer=pre_tokenizers.Sequence(
                [
                    pre_tokenizers.Split(Regex("[^\t]*"), "removed", invert=True),
                    pre_tokenizers.Whitespace(),
                    pre_tokenizers.Digits(),
                ]
            ),
            post_processor=processors.BertProcessing(("</s>", 2), ("<s>", 1)),
        ),
    }
    # With half the merges removed, some tokens are reachable only through ignore_merges.
    tokenizers["llama3"] = edit_model(
        tokenizers["llama3"], merges=json.loads(tokenizers["llama3"].to_str())["model"]["merges"][::2]
    )
    tokenizers["added"].add_tokens(
        [AddedToken("<left>", lstrip=True), AddedToken("<right>", rstrip=True), "<new>", "<new>er", "   "]
    )
    tokenizers["added"].add_tokens([AddedToken("prenorm", single_word=True)])
    for name in ("bert", "llama2"):
        tokenizers[name].add_tokens(["PreNorm", AddedToken("<tool>", normalized=False)])
    return tokenizers


def encode_and_decode(reference: TokenizersBackend, texts: Sequence[str]) -> dict[str, object]:
    def decode_ids(ids: list[int]) -> dict[str, object]:
        skipped = reference.decode(ids, skip_special_tokens=True)
        return {"ids": ids, "decoded": reference.decode(ids), "skipped": skipped}

    size = max(reference.get_vocab().values()) + 1
    generator = random.Random(0)
    normalizer = reference.backend_tokenizer.normalizer
    pair = reference(*PAIR, return_token_type_ids=True)
    role_ids = {role: getattr(reference, f"{role}_token_id") for role in ("bos", "eos", "unk", "mask", "pad")}
    return {
        "size": size,
        "roles": {role: token_id for role, token_id in role_ids.items() if token_id is not None},
        "plain": reference.encode(PAIR[0], add_special_tokens=False),
        "normalized": normalizer.normalize_str(TEXTS[4]) if normalizer else TEXTS[4],
        "pair": pair.input_ids,
        "second_type_start": [*pair.token_type_ids, 1].index(1),
        "texts": [decode_ids(reference.encode(text)) for text in texts],
        "random": [decode_ids(generator.choices(range(size + 2), k=12)) for _ in range(len(texts) // 2)],
    }


def write_expected_values() -> None:
    write_json(FIXTURES / "texts.json", {"texts": TEXTS, "setting_texts": SETTING_TEXTS, "pair": PAIR})
    for directory in FIXTURES.glob("*/"):
        is_bare = (directory / "tokenizer.json").exists()
        reference = (TokenizersBackend if is_bare else AutoTokenizer).from_pretrained(directory)
        write_json(directory / "golden.json", encode_and_decode(reference, TEXTS))

    cases = []
    for base, model_type, config, *other_files in SETTING_CASES:
        files = {"config.json": {"model_type": model_type}, "tokenizer_config.json": config}
        files.update(*other_files)
        with tempfile.TemporaryDirectory() as copy:
            shutil.copytree(FIXTURES / base, copy, dirs_exist_ok=True)
            for name, content in files.items():
                write_json(Path(copy, name), content)
            expected = encode_and_decode(AutoTokenizer.from_pretrained(copy), SETTING_TEXTS)
        cases.append(
            json.dumps({"base": base, "files": files, **expected}, ensure_ascii=False, separators=(",", ":"))
        )
    (FIXTURES / "settings.json").write_text('{"cases":[\n' + ",\n".join(cases) + "\n]}\n", encoding="utf-8")


def write_legacy(name: str, tokenizer: Tokenizer, **files: object) -> None:
    """Saves the files that older transformers wrote."""
    directory = FIXTURES / f"legacy-{name}"
    directory.mkdir()
    tokenizer.model.save(str(directory))
    for stem, content in files.items():
        write_json(directory / f"{stem}.json", content)


def write_tiny_tokenizers() -> None:
    for directory in FIXTURES.glob("*/"):
        shutil.rmtree(directory)
    tokenizers = train_pipelines()
    for name, tokenizer in tokenizers.items():
        (FIXTURES / name).mkdir(parents=True)
        tokenizer.save(str(FIXTURES / name / "tokenizer.json"), pretty=False)

    for family in ("gpt2", "roberta", "openai-gpt", "bert"):
        write_legacy(family, tokenizers[family], config={"model_type": family})
    write_legacy(
        "cased", tokenizers["bert"], tokenizer_config=create_class_config("Bert", do_lower_case=False)
    )
    size = tokenizers["gpt2"].get_vocab_size()
    write_legacy(
        "finetune",
        tokenizers["gpt2"],
        tokenizer_config=create_class_config("GPT2", additional_special_tokens=["<tool>"]),
        added_tokens={"<new>": size, "</s>": size + 1, "<tool>": size + 2},
        special_tokens_map={"eos_token": "</s>"},
    )
    added_tokens_decoder = {
        0: {"content": "<|endoftext|>", "special": True},
        size: {"content": "<left>", "lstrip": True, "special": False},
        size + 1: {"content": "<s>", "special": True},
    }
    config = create_class_config(
        "GPT2",
        added_tokens_decoder=added_tokens_decoder,
        bos_token="<s>",
        add_bos_token=True,
        add_prefix_space=True,
    )
    write_legacy("listed", tokenizers["gpt2"], tokenizer_config=config)


def create_class_config(family: str, **settings: object) -> dict[str, object]:
    return {"tokenizer_class": f"{family}Tokenizer", **settings}


def compute_fnv1a(values: Iterable[int]) -> int:
    digest = 0x811C9DC5
    for value in values:
        digest = (digest ^ value) * 0x01000193 & 0xFFFFFFFF
    return digest


def write_real_checkpoint_hashes(data: Path) -> None:
    cases = [(data / f"tokenizer-cases/{name}.jsonl").read_text().splitlines() for name in ("gpt2", "bert")]
    groups = {
        "scripts": TEXTS,
        "wikitext": [(data / "wikitext2-test.txt").read_bytes().decode()],
        "cases": [json.loads(line)["text"] for lines in cases for line in lines],
    }
    golden: dict[str, Any] = {}
    for name in REAL_CHECKPOINTS:
        reference = AutoTokenizer.from_pretrained(name)
        golden[name] = {}
        for group, texts in groups.items():
            encoded = [reference.encode(text) for text in texts]
            golden[name][group] = {
                "count": sum(map(len, encoded)),
                "ids": compute_fnv1a(token for ids in encoded for token in ids),
                "decoded": compute_fnv1a("".join(reference.decode(ids) for ids in encoded).encode()),
            }
    write_json(FIXTURES / "real.json", golden)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--real", type=Path, metavar="DATA", help="the directory with wikitext2-test.txt")
    parser.add_argument("--train", action="store_true", help="retrain the tiny tokenizers")
    arguments = parser.parse_args()
    if arguments.train:
        write_tiny_tokenizers()
    if arguments.real:
        write_real_checkpoint_hashes(arguments.real)
    else:
        write_expected_values()
