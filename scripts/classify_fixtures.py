#!/usr/bin/env python3
"""Writes the test images of `classify`, and the values that Pillow and transformers compute.

images  tests/fixtures/images and golden/images.json: decoding and preprocessing
tiny    golden/classify.json: the pipelines on the tiny classifiers of tests/fixtures/models
real    golden/real-classify.json: the pipelines on published checkpoints, which it downloads
"""

import argparse
import json
import shutil
import struct
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageDraw, PngImagePlugin
from transformers import AutoTokenizer, pipeline
from transformers.image_utils import load_image
from transformers.models.auto.image_processing_auto import AutoImageProcessor
from transformers.processing_utils import ImagesKwargs

ROOT = Path(__file__).resolve().parent.parent
FIXTURES = ROOT / "tests" / "fixtures"
IMAGES = FIXTURES / "images"
WIDTH, HEIGHT = 19, 13
ORIENTATION_TAG = 0x112

# The keys that tools/image/processor.c reads, and those that have no effect on an image from load_image.
READ_KEYS = {
    *("do_resize", "size", "default_to_square", "resample", "do_center_crop", "crop_size", "do_rescale"),
    *("rescale_factor", "do_normalize", "image_mean", "image_std", "do_pad", "pad_size"),
}
NO_EFFECT_KEYS = {
    *("do_convert_rgb", "data_format", "input_data_format", "device", "return_tensors", "disable_grouping"),
    "image_seq_length",
}

Json = dict[str, Any]
random = np.random.default_rng(0)


def compute_hash(values: NDArray[Any]) -> int:
    """FNV-1a of the array's bytes."""
    result = 0x811C9DC5
    for byte in values.tobytes():
        result = (result ^ byte) * 0x01000193 & 0xFFFFFFFF
    return result


def draw_noise(mode: str, width: int = WIDTH, height: int = HEIGHT) -> Image.Image:
    return Image.frombytes(mode, (width, height), random.bytes(width * height * len(mode)))


def encode_chunk(kind: bytes, data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def write_png(
    name: str,
    color_type: int,
    depth: int,
    *,
    is_interlaced: bool = False,
    head: bytes = b"",
    tail: bytes = b"",
) -> None:
    """Writes noise in formats that Pillow reads but does not write. `head` and `tail` surround the pixels."""
    channel_count = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}[color_type]
    adam7 = [(0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2)]
    rows = []
    for left, top, x_step, y_step in adam7 if is_interlaced else [(0, 0, 1, 1)]:
        byte_count = (len(range(left, WIDTH, x_step)) * channel_count * depth + 7) // 8
        for _ in range(top, HEIGHT, y_step):
            row = random.integers(256, size=byte_count, dtype=np.uint8)
            row[::4] = 0  # so that some 16-bit samples are below 256
            rows.append(b"\0" + row.tobytes())
    header = struct.pack(">IIBBBBB", WIDTH, HEIGHT, depth, color_type, 0, 0, is_interlaced)
    palette = encode_chunk(b"PLTE", random.bytes(3 << depth)) if color_type == 3 else b""
    pixels = encode_chunk(b"IDAT", zlib.compress(b"".join(rows)))
    chunks = [encode_chunk(b"IHDR", header), palette, head, pixels, tail, encode_chunk(b"IEND", b"")]
    (IMAGES / f"{name}.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(chunks))


def encode_exif(orientation: int, endian: str = ">") -> bytes:
    exif = Image.Exif()
    exif.endian = endian
    exif[0x10F] = "camera"
    exif[ORIENTATION_TAG] = orientation
    return bytes(exif.tobytes())


def write_format_images() -> None:
    for kind, color_type, depths in [
        ("gray", 0, [1, 2, 4, 8, 16]),
        ("rgb", 2, [8, 16]),
        ("palette", 3, [1, 4, 8]),
        ("gray-alpha", 4, [8, 16]),
        ("rgb-alpha", 6, [8, 16]),
    ]:
        for depth in depths:
            write_png(f"{kind}-{depth}", color_type, depth)
    write_png("interlaced", 2, 8, is_interlaced=True)
    write_png("interlaced-gray-16", 0, 16, is_interlaced=True, head=encode_chunk(b"tRNS", b"\0\1"))
    write_png("transparent-palette", 3, 4, head=encode_chunk(b"tRNS", bytes(range(0, 256, 32))))
    write_png("gamma", 2, 8, head=encode_chunk(b"gAMA", struct.pack(">I", 100_000)))
    draw_noise("L").save(IMAGES / "gray.jpg")
    draw_noise("CMYK").save(IMAGES / "cmyk.jpg")
    draw_noise("RGB").save(IMAGES / "rgb.jpg", keep_rgb=True)
    draw_noise("RGB").save(IMAGES / "progressive.jpg", progressive=True)
    draw_noise("RGB").save(IMAGES / "subsampled-422.jpg", subsampling=1)


def write_oriented_images() -> None:
    for orientation in range(2, 10):
        exif = encode_exif(orientation, "<>"[orientation % 2])
        draw_noise("RGB").save(IMAGES / f"exif-{orientation}.jpg", exif=exif, optimize=True)
    draw_noise("L").save(IMAGES / "xmp.jpg", xmp=b'<x tiff:Orientation="8"/>')
    draw_noise("L").save(IMAGES / "exif-and-xmp.jpg", exif=encode_exif(1), xmp=b'<x tiff:Orientation="8"/>')
    draw_noise("L").save(IMAGES / "exif.png", exif=encode_exif(6))
    write_png("exif-after-pixels", 0, 8, tail=encode_chunk(b"eXIf", encode_exif(5)[len("Exif\0\0") :]))
    for name, key, text in [
        ("xmp", "XML:com.adobe.xmp", "<tiff:Orientation>3</tiff:Orientation>"),
        ("exif-text", "Raw profile type exif", "\nexif\n  52\n" + encode_exif(7).hex("\n", 36)),
    ]:
        metadata = PngImagePlugin.PngInfo()
        metadata.add_text(key, text, zip=True)
        draw_noise("L").save(IMAGES / f"{name}.png", pnginfo=metadata)


def write_scene_images() -> None:
    """A traffic light, which a trained model can recognize."""
    scene = Image.new("RGB", (400, 300), "skyblue")
    draw = ImageDraw.Draw(scene)
    draw.rectangle((190, 200, 210, 300), "dimgray")
    draw.rounded_rectangle((160, 20, 240, 230), 12, "black")
    for index, color in enumerate(["red", "gold", "lime"]):
        draw.ellipse((173, 32 + 66 * index, 227, 86 + 66 * index), color)
    scene.resize((150, 100), Image.Resampling.NEAREST).save(IMAGES / "scene.png")
    scene.transpose(Image.Transpose.ROTATE_90).save(IMAGES / "scene.jpg", exif=encode_exif(6), optimize=True)


def list_processor_cases() -> Iterator[tuple[str, Json]]:
    for resample in range(6):
        for name, size in [("rgb-8.png", 7), ("rgb-8.png", 16), ("exif-6.jpg", 13), ("exif-6.jpg", 38)]:
            yield name, {"size": size, "resample": resample}
        yield "scene.png", {"size": 35, "resample": resample}
    for height in (45, 46, 47):  # around the shape at which Pillow resizes vertically first
        for size in (15, 16, 17):
            yield f"tall-{height}.png", {"size": size}
    yield "tall-700.png", {"size": 16}
    yield "scene.jpg", {}
    crop = {"do_center_crop": True, "crop_size": {"height": 8, "width": 8}}
    configs: list[Json] = [
        {"size": {"height": 9, "width": 9}, "do_rescale": None},
        {"size": [11, 14], **crop},
        {"size": {"height": 5, "width": 11}, **crop},
        {"size": {"shortest_edge": 10, "longest_edge": None}, **crop},
        {"size": 10, "default_to_square": False, **crop},
        {"do_resize": False, "do_center_crop": True, "crop_size": 16},
        {"size": 9, "crop_size": 4, "do_pad": True},
        {"size": 9, "do_rescale": False},
        {"size": 9, "rescale_factor": 0.01, "do_normalize": False},
        {"size": 9, "image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]},
        {"size": 9, "image_mean": 0.25, "image_std": 2},
        {
            "size": 9,
            "do_convert_rgb": True,
            "input_data_format": "channels_first",
            "data_format": "channels_last",
        },
        {"size": 9, "feature_extractor_type": "ViTFeatureExtractor", "unknown_key": 1},
    ]
    for config in configs:
        yield "rgb-alpha-8.png", config


def preprocess_image(name: str, config: Json) -> Json:
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "config.json").write_text('{"model_type": "vit"}')
        Path(directory, "preprocessor_config.json").write_text(json.dumps(config))
        processor = AutoImageProcessor.from_pretrained(directory, backend="pil")
    pixels = np.asarray(processor(load_image(str(IMAGES / name))).pixel_values[0], np.float32)
    return {"file": name, "config": config, "size": pixels.shape[-1], "hash": compute_hash(pixels)}


def create_image_golden() -> Json:
    if unclassified_keys := set(ImagesKwargs.__annotations__) ^ (READ_KEYS | NO_EFFECT_KEYS):
        raise SystemExit(f"transformers' image processor keys have changed: {sorted(unclassified_keys)}")
    shutil.rmtree(IMAGES, ignore_errors=True)
    IMAGES.mkdir()
    write_format_images()
    write_oriented_images()
    write_scene_images()
    for width, height in [(31, 45), (31, 46), (31, 47), (3, 700)]:
        draw_noise("L", width, height).save(IMAGES / f"tall-{height}.png")
    images = {path.name: np.array(load_image(str(path))) for path in sorted(IMAGES.iterdir())}
    return {
        "decoded": [
            {"file": name, "width": pixels.shape[1], "height": pixels.shape[0], "hash": compute_hash(pixels)}
            for name, pixels in images.items()
        ],
        "processed": [preprocess_image(name, config) for name, config in list_processor_cases()],
    }


def run_pipeline(model: str, inputs: list[Json]) -> list[Json]:
    """Each input, as a line of --jsonl, with the labels of transformers' pipeline. Texts are truncated."""
    is_image = "image" in inputs[0]
    task = "image-classification" if is_image else "text-classification"
    classifier = pipeline(task, model, dtype=torch.float32, device="cpu")  # type: ignore[call-overload, unused-ignore]
    options: Json = {"top_k": 5}
    if not is_image:
        limit = min(classifier.tokenizer.model_max_length, classifier.model.config.max_position_embeddings)
        options |= {"truncation": True, "max_length": limit}
    results = []
    for item in inputs:
        argument = str(ROOT / item["image"]) if is_image else item
        logits = classifier(argument, function_to_apply="none", **options)
        labels = [
            {"label": score["label"], "logit": logit["score"], "probability": score["score"]}
            for logit, score in zip(logits, classifier(argument, **options), strict=True)
        ]
        if classifier.model.config.problem_type == "regression":
            labels = [label | {"probability": None} for label in labels]
        results.append({"input": item, "labels": labels})
    return results


def list_images(*names: str) -> list[Json]:
    return [{"image": str((IMAGES / name).relative_to(ROOT))} for name in names]


def create_real_golden() -> Json:
    query = "How many people live in Berlin?"
    passage = "Berlin had 3,520,031 registered inhabitants in an area of 891.82 square kilometers. "
    models = {
        "google/vit-base-patch16-224": list_images("scene.jpg", "scene.png", "cmyk.jpg"),
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english": [
            {"text": "A warm, funny and naïve film."},
            {"text": "The plot is thin.", "text_pair": "But the cast is fine."},
        ],
        "cross-encoder/ms-marco-MiniLM-L6-v2": [
            {"text": query, "text_pair": pair} for pair in (passage, "Paris has many museums.", passage * 24)
        ],
    }
    return {"cases": [{"model": name, "runs": run_pipeline(name, inputs)} for name, inputs in models.items()]}


def run_tiny_case(model: str, files: dict[str, Json], inputs: list[Json]) -> Json:
    """`files` has the keys to set in each JSON file of the model."""
    with tempfile.TemporaryDirectory() as directory:
        shutil.copytree(FIXTURES / "models" / model, directory, dirs_exist_ok=True)
        for name, keys in files.items():
            path = Path(directory, name)
            path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | keys))
        return {"model": model, "files": files, "runs": run_pipeline(directory, inputs)}


def create_tiny_golden() -> Json:
    vocabulary = (FIXTURES / "models" / "bert-classifier" / "vocab.txt").read_text().split()
    words = [word for word in vocabulary if word.isalnum()]
    generator = np.random.default_rng(1)

    def draw_texts(*lengths: int) -> Json:
        texts = (" ".join(generator.choice(words, length)) for length in lengths)
        return dict(zip(("text", "text_pair"), texts, strict=False))

    lengths = [(0,), (4,), (90,), (3, 2), (3, 0), (0, 3), (2, 90), (90, 2), (70, 80), (80, 70), (70, 70)]
    texts = [draw_texts(*pair) for pair in lengths]
    tokenizer: Any = AutoTokenizer.from_pretrained(FIXTURES / "models" / "bert-classifier")
    generic_tokenizer = {
        "tokenizer.json": json.loads(tokenizer.backend_tokenizer.to_str()),
        "tokenizer_config.json": {"tokenizer_class": "TokenizersBackend"},
    }
    short = {"model_max_length": 12}
    template: Json = {"type": "RobertaProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3]}
    template |= {"trim_offsets": False, "add_prefix_space": False}
    template_with_two_separators = {
        "tokenizer.json": generic_tokenizer["tokenizer.json"] | {"post_processor": template},
        "tokenizer_config.json": generic_tokenizer["tokenizer_config.json"] | short,
    }
    cases: list[tuple[str, dict[str, Json], list[Json]]] = [
        ("bert-classifier", {}, texts),
        ("bert-classifier", {"tokenizer_config.json": short}, texts),
        ("bert-classifier", {"tokenizer_config.json": short | {"truncation_side": "left"}}, texts),
        ("bert-classifier", {"tokenizer_config.json": {"model_input_names": ["input_ids"]}}, texts[3:4]),
        ("bert-classifier", generic_tokenizer, texts[3:4]),
        ("bert-classifier", template_with_two_separators, texts[6:9]),
        ("bert-classifier", {"config.json": {"problem_type": "regression"}}, texts[1:2]),
        ("distilbert-classifier", {"tokenizer_config.json": short}, texts[1:4]),
        ("vit", {}, list_images("scene.jpg", "scene.png", "cmyk.jpg", "palette-4.png")),
    ]
    return {"cases": [run_tiny_case(*case) for case in cases]}


def main() -> None:
    goldens = {
        "images": ("images", create_image_golden),
        "tiny": ("classify", create_tiny_golden),
        "real": ("real-classify", create_real_golden),
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=goldens)
    for part in parser.parse_args().parts:
        name, create_golden = goldens[part]
        (FIXTURES / "golden" / f"{name}.json").write_text(json.dumps(create_golden()) + "\n")


if __name__ == "__main__":
    main()
