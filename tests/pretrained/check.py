"""Runs published weights in Wick and in their own libraries, and compares the results.

    pip install torch transformers timm
    python tests/pretrained/check.py [--device D] [--gpt openai-community/gpt2] [--only PART...]

The weights are downloaded from huggingface.co, into its usual cache. The part `rates` times the
CPU, and runs only if it is named.
"""

import argparse
import random
import statistics
import subprocess
import sys
import tempfile
import time
import unicodedata
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from transformers import AutoTokenizer, GPT2LMHeadModel

ROOT = Path(__file__).resolve().parents[2]
TOLERANCE = 1e-3
PROMPT = [464, 2068, 7586, 21831, 18045, 625, 262]  # "The quick brown fox jumps over the"
TEXTS = ["The café in Zürich  serves", "日本語の文章を書く。", "Привет, мир 🙂\tI'll"]
COUNT = 100
END_OF_TEXT = "<|endoftext|>"
RESNET = "resnet18.a1_in1k"


def ninja(build: Path, target: str) -> Path:
    subprocess.run(["ninja", "-C", build, target], check=True, stdout=sys.stderr)
    return build / target


def logits_agree(name: str, path: Path, expected: torch.Tensor) -> bool:
    error = float(np.abs(np.load(path) - expected.numpy()).max())
    print(f"{name}: logits differ by at most {error:.1e}")
    return error <= TOLERANCE


def report(claim: str, holds: bool) -> bool:
    print(f"{claim}: {'yes' if holds else 'NO'}")
    return holds


def awkward_texts(count: int) -> list[str]:
    """Mixtures of scripts, accents, emoji, spaces, controls and the tokenizer's special cases."""

    def characters(first: int, last: int) -> list[str]:
        # Whether a newer character is a letter depends on each regex library's version of Unicode.
        every = map(chr, range(first, last + 1))
        return [c for c in every if unicodedata.category(c) not in ("Cn", "Cs")]

    blocks = [(0, 0x7F), (0x80, 0x24F), (0x300, 0x36F), (0x370, 0x52F), (0x590, 0x6FF)]
    blocks += [(0x900, 0xE7F), (0x2000, 0x218F), (0x3040, 0x30FF), (0x4E00, 0x9FFF)]
    blocks += [(0xAC00, 0xD7A3), (0x1F300, 0x1FAFF), (0, 0x10FFFF)]
    pools = [characters(*block) for block in blocks]
    pools += 3 * [list("    \t\n\n\r\v\f\x1c\x85\xa0\u1680\u180e\u2003\u200b\u2028\u3000\ufeff")]
    pools += 3 * [[" " + word for word in (ROOT / "README.md").read_text().split()]]
    pools += [["'s", "'t", "'re", "'ve", "'m", "'ll", "'d", "'S", "'", "’s", "a" * 99, "=" * 70]]
    pools += [[END_OF_TEXT, END_OF_TEXT[:-1], "<|", "👩‍👩‍👧", "🇫🇷", "👍🏽", "❤️", "2024", "½"]]
    draw = random.Random(0)
    runs = (draw.choices(pools, k=draw.randint(1, 12)) for _ in range(count))
    return ["".join("".join(draw.choices(p, k=draw.randint(1, 5))) for p in run) for run in runs]


class Gpt:
    """One published GPT-2, in the example and in `transformers`."""

    def __init__(self, name: str, build: Path, scratch: Path) -> None:
        for file in ("config.json", "vocab.json", "merges.txt", "model.safetensors"):
            self.folder = Path(hf_hub_download(name, file)).parent
        self.name = name
        self.scratch = scratch
        self.program = ninja(build, "examples/gpt")
        self.tokenizer = AutoTokenizer.from_pretrained(name)
        self.model = GPT2LMHeadModel.from_pretrained(self.folder).eval()

    def ours(self, job: str, *words: object) -> str:
        command = [str(word) for word in (self.program, job, self.folder, *words)]
        return subprocess.check_output(command, stderr=subprocess.STDOUT).decode()

    def theirs(self, ids: list[int], stops: bool = False) -> list[int]:
        prompt = torch.tensor([ids])
        end = self.tokenizer.eos_token_id
        tokens = self.model.generate(
            prompt,
            attention_mask=torch.ones_like(prompt),
            max_new_tokens=COUNT,
            do_sample=False,
            use_cache=True,
            eos_token_id=end if stops else None,
            pad_token_id=end,
        )
        return list(tokens[0].tolist())

    def prose(self, length: int) -> list[int]:
        return list(self.tokenizer.encode((ROOT / "README.md").read_text(), verbose=False)[:length])

    def check_ids(self) -> list[bool]:
        # No word crosses the separator, so one file tries each text as if it were alone.
        texts = awkward_texts(5000)
        file = self.scratch / "texts.txt"
        file.write_bytes(END_OF_TEXT.join(texts).encode())
        ours = [int(token) for token in self.ours("tokenize", file).split()]
        end = self.tokenizer.eos_token_id
        theirs = [id for text in texts for id in [end, *self.tokenizer.encode(text, verbose=False)]]
        claim = f"{self.name}: the {len(ours)} ids of {len(texts)} texts are identical"
        return [report(claim, ours == theirs[1:])]

    def check_tokens(self, device: str) -> list[bool]:
        flags = ["--device", device, "--count", COUNT]
        logits = self.scratch / "gpt.npy"
        results = []
        for ids in (PROMPT, self.prose(500)):
            ours = self.ours("continue", *flags, "--logits", logits, *ids).split()
            claim = f"{self.name}: {COUNT} greedy tokens after {len(ids)} are identical"
            results.append(report(claim, list(map(int, ours)) == self.theirs(ids)))
            expected = self.model(torch.tensor([ids])).logits[0]
            results.append(logits_agree(self.name, logits, expected))
        for text in TEXTS:
            tokens = self.theirs(self.tokenizer.encode(text), stops=True)
            wanted = self.tokenizer.decode(tokens, clean_up_tokenization_spaces=False) + "\n"
            printed = self.ours("continue", *flags, "--prompt", text)
            results.append(report(f"{self.name}: {text!r} goes on alike", printed == wanted))
        return results

    def print_rates(self, context: int, rounds: int = 5) -> None:
        """The programs take turns. A time includes reading the prompt, but not loading weights."""
        ids = self.prose(context)
        self.theirs(ids)
        rates = []
        for _ in range(rounds):
            printed = self.ours("continue", "--device", "cpu", "--count", COUNT, "--time", *ids)
            start = time.perf_counter()
            self.theirs(ids)
            rates.append(
                (COUNT / float(printed.split()[-2]), COUNT / (time.perf_counter() - start))
            )
        ours, theirs = map(statistics.median, zip(*rates, strict=True))
        print(
            f"{self.name}: after {context} tokens, {ours:.1f} a second against {theirs:.1f}, "
            f"{ours / theirs:.2f} times, on {torch.get_num_threads()} threads"
        )


def check_resnet(build: Path, device: str, scratch: Path) -> list[bool]:
    import timm  # only this part needs it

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
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parts = ["ids", "tokens", "resnet"]
    parser.add_argument("--only", nargs="+", choices=[*parts, "rates"], default=parts)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        results = []
        if args.only != ["resnet"]:
            gpt = Gpt(args.gpt, args.build, Path(scratch))
        if "ids" in args.only:
            results += gpt.check_ids()
        if "tokens" in args.only:
            results += gpt.check_tokens(args.device)
        if "resnet" in args.only:
            results += check_resnet(args.build, args.device, Path(scratch))
        for context in (100, 500) if "rates" in args.only else ():
            gpt.print_rates(context)
    print(f"{results.count(True)} passed, {results.count(False)} failed")
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
