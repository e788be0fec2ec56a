"""Fetch the benchmark models from Hugging Face, export them to ONNX and write their samples.

    python scripts/zoo.py ZOO_DIR --images IMAGE_DIR --sst2 SST2_DIR [NAME ...]

IMAGE_DIR holds 256x256 ImageNet photos named by class index (0000.jpg ...). SST2_DIR holds GLUE's
train.tsv and dev.tsv. Each model gets ZOO_DIR/NAME/{model.onnx,calib.npz,eval.npz}.
Needs torch, torchvision, timm, transformers and pillow.
"""

import argparse
import csv
import os
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import numpy as np

CALIBRATION_SAMPLES = 128
EVALUATION_IMAGES = 500
FEW_SAMPLES = 150
"""For evaluating the slowest models."""
TOKENS = 48
OPSET = 17
IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
HALVES = ((0.5, 0.5, 0.5), (0.5, 0.5, 0.5))

Arrays = dict[str, np.ndarray]
Splits = tuple[Arrays, Arrays]


def image_splits(folder: Path, mean: tuple[float, ...], std: tuple[float, ...]) -> Splits:
    """Disjoint calibration and evaluation photos: centre 224 crop, NCHW."""
    from PIL import Image

    def arrays(paths: list[Path]) -> Arrays:
        crops = [np.asarray(Image.open(path).convert("RGB"))[16:240, 16:240] for path in paths]
        scaled = (np.stack(crops) / np.float32(255) - np.float32(mean)) / np.float32(std)
        pixels = np.ascontiguousarray(scaled.transpose(0, 3, 1, 2))
        return {"input": pixels, "labels": np.array([int(path.stem) for path in paths])}

    paths = sorted(folder.glob("*.jpg"))
    paths = [paths[index] for index in np.random.default_rng(0).permutation(len(paths))]
    return arrays(paths[:CALIBRATION_SAMPLES]), arrays(paths[-EVALUATION_IMAGES:])


def text_splits(folder: Path, repository: str, names: list[str], labelled: bool) -> Splits:
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(repository)

    def arrays(file: str, limit: int | None) -> Arrays:
        with (folder / file).open(encoding="utf-8") as lines:
            rows = list(csv.DictReader(lines, delimiter="\t", quoting=csv.QUOTE_NONE))[:limit]
        sentences = [row["sentence"] for row in rows]
        encoded = tokenizer(sentences, padding="max_length", truncation=True, max_length=TOKENS)
        result = {name: np.array(encoded[name], np.int64) for name in names}
        if labelled:
            result["labels"] = np.array([int(row["label"]) for row in rows])
        return result

    return arrays("train.tsv", CALIBRATION_SAMPLES), arrays("dev.tsv", None)


def export(network: object, call: Callable, samples: Arrays, path: Path) -> None:
    """Export `call(network, *inputs)` with a free batch axis, and a free length for tokens."""
    import torch

    class Wrapped(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.network = network

        def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
            return call(self.network, *inputs)

    inputs = {name: array for name, array in samples.items() if name != "labels"}
    axes = {
        name: {0: "batch", 1: "seq" if a.shape[1] == TOKENS else f"{name}_seq"}
        if a.ndim == 2
        else {0: "batch"}
        for name, a in inputs.items()
    }
    torch.onnx.export(
        Wrapped().eval(),
        tuple(torch.from_numpy(array[:2]) for array in inputs.values()),
        str(path),
        input_names=list(inputs),
        output_names=["output"],
        dynamic_axes=axes,
        opset_version=OPSET,
        dynamo=False,
    )


def timm_model(name: str, path: Path, data: argparse.Namespace) -> Splits:
    import timm

    splits = image_splits(data.images, *IMAGENET)
    network = timm.create_model(f"hf-hub:timm/{name}", pretrained=True)
    export(network, lambda network, pixels: network(pixels), splits[0], path)
    return splits


def vit(path: Path, data: argparse.Namespace) -> Splits:
    from transformers import AutoModelForImageClassification as Classifier

    splits = image_splits(data.images, *HALVES)
    network = Classifier.from_pretrained("google/vit-base-patch16-224", attn_implementation="eager")
    export(network, lambda network, pixels: network(pixels).logits, splits[0], path)
    return splits[0], first(splits[1], FEW_SAMPLES)


def detr(path: Path, data: argparse.Namespace) -> Splits:
    """A detector with a convolutional backbone, an encoder and a decoder. Its class scores are compared."""
    from transformers import AutoModelForObjectDetection as Detector

    calibration, evaluation = ({"input": each["input"]} for each in image_splits(data.images, *IMAGENET))
    network = Detector.from_pretrained("facebook/detr-resnet-50", attn_implementation="eager")
    export(network, lambda network, pixels: network(pixels).logits, calibration, path)
    return calibration, first(evaluation, FEW_SAMPLES)


def t5(path: Path, data: argparse.Namespace) -> Splits:
    """The encoder and the decoder in one graph, with the decoder fed the start of the same sentence."""
    from transformers import AutoModelForSeq2SeqLM

    repository = "google-t5/t5-small"
    calibration, evaluation = text_splits(
        data.sst2, repository, ["input_ids", "attention_mask"], labelled=False
    )
    for arrays in (calibration, evaluation):
        arrays["decoder_ids"] = np.pad(arrays["input_ids"][:, :15], ((0, 0), (1, 0)))
    network = AutoModelForSeq2SeqLM.from_pretrained(repository, attn_implementation="eager")

    def logits(network: Callable, ids: object, mask: object, decoded: np.ndarray) -> object:
        return network(ids, mask, decoded, decoder_attention_mask=decoded >= 0, use_cache=False).logits

    export(network, logits, calibration, path)
    return calibration, first(evaluation, FEW_SAMPLES)


def first(arrays: Arrays, count: int) -> Arrays:
    return {name: array[:count] for name, array in arrays.items()}


def distilbert(path: Path, data: argparse.Namespace) -> Splits:
    from transformers import AutoModelForSequenceClassification as Classifier

    repository = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    splits = text_splits(data.sst2, repository, ["input_ids", "attention_mask"], labelled=True)
    network = Classifier.from_pretrained(repository, attn_implementation="eager")
    export(network, lambda network, ids, mask: network(ids, mask).logits, splits[0], path)
    return splits


def minilm(path: Path, data: argparse.Namespace) -> Splits:
    from huggingface_hub import hf_hub_download

    repository = "Xenova/all-MiniLM-L6-v2"
    shutil.copyfile(hf_hub_download(repository, "onnx/model.onnx"), path)
    names = ["input_ids", "attention_mask", "token_type_ids"]
    return text_splits(data.sst2, repository, names, labelled=False)


def gpt2(path: Path, data: argparse.Namespace) -> Splits:
    """Samples are consecutive windows of the sentences joined into one text."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    repository = "openai-community/gpt2"
    tokenizer = AutoTokenizer.from_pretrained(repository)

    def windows(file: str) -> Arrays:
        rows = (data.sst2 / file).read_text(encoding="utf-8").splitlines()[1:]
        ids = tokenizer(" ".join(row.split("\t")[0].strip() for row in rows))["input_ids"]
        return {"input_ids": np.array(ids[: CALIBRATION_SAMPLES * TOKENS]).reshape(-1, TOKENS)}

    splits = windows("train.tsv"), windows("dev.tsv")
    network = AutoModelForCausalLM.from_pretrained(repository, attn_implementation="eager")
    # Without a mask, Transformers looks for packed sequences with an op that ONNX lacks.
    export(
        network,
        lambda network, ids: network(ids, attention_mask=ids >= 0, use_cache=False).logits,
        splits[0],
        path,
    )
    return splits


ZOO = {
    "mobilenetv3": partial(timm_model, "mobilenetv3_small_100.lamb_in1k"),
    "mobilenetv2": partial(timm_model, "mobilenetv2_100.ra_in1k"),
    "efficientnet": partial(timm_model, "efficientnet_b0.ra_in1k"),
    "resnet18": partial(timm_model, "resnet18.a1_in1k"),
    "distilbert": distilbert,
    "minilm": minilm,
}
# vit and detr are kept out of tuning, to show how the defaults carry over.
OTHERS = {
    "resnet50": partial(timm_model, "resnet50.a1_in1k"),
    "vit": vit,
    "detr": detr,
    "t5": t5,
    "gpt2": gpt2,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("zoo", type=Path)
    parser.add_argument("names", nargs="*", default=list(ZOO))
    parser.add_argument("--images", type=Path, required=True)
    parser.add_argument("--sst2", type=Path, required=True)
    arguments = parser.parse_intermixed_args()
    for name in arguments.names:
        folder = arguments.zoo / name
        if (folder / "eval.npz").exists():
            continue
        folder.mkdir(parents=True, exist_ok=True)
        calibration, evaluation = (ZOO | OTHERS)[name](folder / "model.onnx", arguments)
        np.savez(folder / "calib.npz", **calibration)
        np.savez(folder / "eval.npz", **evaluation)
        print(f"wrote {folder}", flush=True)


if __name__ == "__main__":
    main()
