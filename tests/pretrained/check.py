"""Runs published weights in Wick and in their own libraries, and compares the results.

    pip install torch transformers timm
    python tests/pretrained/check.py [--device D] [--gpt openai-community/gpt2]

The weights are downloaded from huggingface.co, into its usual cache.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import timm
import torch
from huggingface_hub import hf_hub_download
from transformers import GPT2LMHeadModel

TOLERANCE = 1e-3
PROMPT = [464, 2068, 7586, 21831, 18045, 625, 262]  # "The quick brown fox jumps over the"
RESNET = "resnet18.a1_in1k"


def ninja(build: Path, target: str) -> Path:
    subprocess.run(["ninja", "-C", build, target], check=True, stdout=sys.stderr)
    return build / target


def logits_agree(name: str, path: Path, expected: torch.Tensor) -> bool:
    error = float(np.abs(np.load(path) - expected.numpy()).max())
    print(f"{name}: logits differ by at most {error:.1e}")
    return error <= TOLERANCE


def check_gpt(name: str, build: Path, device: str, scratch: Path) -> list[bool]:
    hf_hub_download(name, "config.json")
    folder = Path(hf_hub_download(name, "model.safetensors")).parent
    logits = scratch / "gpt.npy"
    command = [str(ninja(build, "examples/gpt")), "--device", device, "--count", "20", "continue"]
    command += ["--logits", str(logits), str(folder), *map(str, PROMPT)]
    ours = [int(token) for token in subprocess.check_output(command).split()]

    model = GPT2LMHeadModel.from_pretrained(folder).eval()
    theirs = list(PROMPT)
    for _ in range(20):
        theirs.append(int(model(torch.tensor([theirs])).logits[0, -1].argmax()))
    print(f"{name}: 20 greedy tokens {'are identical' if ours == theirs else 'differ'}")
    return [ours == theirs, logits_agree(name, logits, model(torch.tensor([PROMPT])).logits[0])]


def check_resnet(build: Path, device: str, scratch: Path) -> list[bool]:
    weights = hf_hub_download(f"timm/{RESNET}", "model.safetensors")
    images = torch.randn(3, 3, 224, 224, generator=torch.Generator().manual_seed(0))
    np.save(scratch / "images.npy", images.numpy())
    logits = scratch / "resnet.npy"
    program = ninja(build, "tests/wick-resnet18")
    subprocess.run([program, device, weights, scratch / "images.npy", logits], check=True)
    return [logits_agree(RESNET, logits, timm.create_model(RESNET, pretrained=True).eval()(images))]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--gpt", default="distilbert/distilgpt2")
    parser.add_argument("--build", type=Path, default=Path(__file__).resolve().parents[2] / "build")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        results = check_gpt(args.gpt, args.build, args.device, Path(scratch))
        results += check_resnet(args.build, args.device, Path(scratch))
    print(f"{results.count(True)} passed, {results.count(False)} failed")
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
