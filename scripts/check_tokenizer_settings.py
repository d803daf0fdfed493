"""Checks the table of tokenizer_config.json keys in docs/tokenizer.md against the installed transformers.

    python scripts/check_tokenizer_settings.py

Also checks that the C source agrees with that table, and that it selects the classes that transformers does.
"""

import inspect
import re
import sys
from pathlib import Path

from transformers import AutoTokenizer, PreTrainedTokenizerBase, TokenizersBackend
from transformers.models.auto import tokenization_auto

ROOT = Path(__file__).resolve().parent.parent
SETTINGS_SOURCES = ("tokenizer.c", "tokenizer_class.c", "special_tokens.c")
KEY_ACCESS = re.compile(
    r"""\b(?:kwargs|init_kwargs|local_kwargs|tokenizer_config)(?:\.(?:pop|get|setdefault)\(\s*|\[)"(\w+)"
      | "(\w+)"\ (?:not\ )?in\ (?:kwargs|init_kwargs|tokenizer_config)\b""",
    re.VERBOSE,
)


def read_key_effects() -> dict[str, str]:
    rows = re.findall(
        r"^\| (applied|no effect|rejected) \|([^|]+)\|", (ROOT / "docs/tokenizer.md").read_text(), re.M
    )
    return {key: effect for effect, keys in rows for key in re.findall(r"`(\w+)`", keys)}


def get_class(name: str) -> type[TokenizersBackend]:
    tokenizer_class: type[TokenizersBackend] = tokenization_auto.tokenizer_class_from_name(name)
    is_generic = tokenizer_class.__name__ in ("PythonBackend", "MistralCommonBackend")
    return TokenizersBackend if is_generic else tokenizer_class


def find_reference_keys(classes: list[type[TokenizersBackend]]) -> set[str]:
    """Returns the keys that transformers reads or writes while it loads or saves one of `classes`."""
    base = PreTrainedTokenizerBase
    keys = set(base.SPECIAL_TOKENS_ATTRIBUTES)
    constructors = [tokenizer_class.__init__ for tokenizer_class in (base, *classes)]
    for constructor in constructors:
        keys.update(inspect.signature(constructor).parameters.keys() - {"self", "args", "kwargs"})
    for function in (*constructors, base._from_pretrained, TokenizersBackend.convert_to_native_format):
        keys.update("".join(groups) for groups in KEY_ACCESS.findall(inspect.getsource(function)))
    # In these functions, kwargs holds the caller's arguments and not the file's keys.
    for function in (base.from_pretrained, base.save_pretrained, AutoTokenizer.from_pretrained):
        source = inspect.getsource(function).replace("kwargs", "arguments")
        keys.update("".join(groups) for groups in KEY_ACCESS.findall(source))
    return {key for key in keys if not key.startswith("_")}


def check_classes(class_rows: list[tuple[str, str]]) -> list[str]:
    problems = []
    for names, model_types in class_rows:
        expected = get_class(names.split()[0])
        registered = {name: tokenization_auto.TOKENIZER_MAPPING_NAMES[name] for name in model_types.split()}
        for label, class_name in (registered | {name: name for name in names.split()}).items():
            actual = get_class(class_name)
            if expected is not actual and (expected is TokenizersBackend or expected not in actual.__bases__):
                problems.append(f"{label} selects {actual.__name__}, not {expected.__name__}")
    known_types = {name for _, model_types in class_rows for name in model_types.split()}
    for path in ROOT.glob("src/model/families/*.c"):
        for model_type in set(re.findall(r'\.model_type = "([\w-]+)"', path.read_text())) - known_types:
            if model_type in tokenization_auto.TOKENIZER_MAPPING_NAMES:
                problems.append(f"model_type {model_type} has no entry in CLASSES")
    overriding_types = known_types & tokenization_auto.MODELS_WITH_INCORRECT_HUB_TOKENIZER_CLASS
    if overriding_types != {"qwen2"}:
        problems.append(f"the model types that override tokenizer_class are {sorted(overriding_types)}")
    return [f"src/tokenizer/tokenizer_class.c: {problem}" for problem in problems]


def check() -> list[str]:
    """Returns one message for each inconsistency."""
    source = "".join((ROOT / "src/tokenizer" / name).read_text() for name in SETTINGS_SOURCES)
    class_rows = re.findall(r'^    \{"(\w*Tokenizer[\w ]*)", (?:\.model_types = )?"([\w -]*)"', source, re.M)
    rejected_keys = re.findall(r'"(\w+)"', source.split("REJECTED_KEYS[] = {")[1].split("}")[0])
    effects = read_key_effects()
    reference_keys = find_reference_keys([get_class(names.split()[0]) for names, _ in class_rows])
    problems = [f"{key} is not classified" for key in sorted(reference_keys - effects.keys())]
    for key in sorted(effects.keys() | rejected_keys):
        is_read = (
            re.search(f'"{key}"(?!:)', source) or key in PreTrainedTokenizerBase.SPECIAL_TOKENS_ATTRIBUTES
        )
        actual = "rejected" if key in rejected_keys else "applied" if is_read else "no effect"
        if effects.get(key) != actual:
            problems.append(f"{key} is listed as {effects.get(key)}, but is {actual} in src/tokenizer")
    return [f"tokenizer_config.json: {problem}" for problem in problems] + check_classes(class_rows)


if __name__ == "__main__":
    sys.exit("\n".join(check()) or 0)
