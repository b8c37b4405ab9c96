"""A transformers chat model that remembers prefixes and generates in batches."""

import sys
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import safe_open
from torch import Tensor
from torch.nn.functional import pad

from evallib.backends.int8 import quantise

REMEMBERED_TOKENS = 6_000  # about 0.9 GB of keys and values for the default model
CHUNK = 512  # tokens read at a time, which bounds the memory that a long prompt takes
UNLIKELY = 0.02  # options that share less probability than this are not told apart
# Chat templates print today's date, which would change the results from day to day.
FIXED_DATE = "{%- macro strftime_now(form) -%}01 January 2026{%- endmacro -%}"

Memory = list[tuple[Tensor, Tensor]]  # keys and values, by layer


@dataclass
class Completion:
    text: str
    output_tokens: int
    seconds: float
    cut: bool


def device_and_precision() -> tuple[str, str]:
    """The fastest way to run here."""
    if torch.cuda.is_available():
        return "cuda", "bfloat16" if torch.cuda.is_bf16_supported() else "float16"
    if torch.backends.mps.is_available():
        return "mps", "float16"
    cpu = torch.cpu.get_capabilities()
    return "cpu", "int8" if cpu.get("avx2") and not cpu.get("amx_bf16") else "bfloat16"


def _load(folder: Path, dtype: Any) -> Any:
    """Each weight is mapped by itself, so that its pages leave memory once it is replaced."""
    weights, way = {}, "mmap" if sys.platform == "linux" else "pread"
    for shard in sorted(folder.glob("model*.safetensors")):
        for name in safe_open(shard, "pt", backend=way).offset_keys():
            weights[name] = safe_open(shard, "pt", backend=way).get_tensor(name)
    config = transformers.AutoConfig.from_pretrained(folder)
    kind = transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]
    model = kind.from_pretrained(None, config=config, state_dict=weights, dtype=dtype)
    if (folder / "generation_config.json").exists():
        model.generation_config = transformers.GenerationConfig.from_pretrained(folder)
    return model


def _shared(sequences: Sequence[list[int]]) -> int:
    """The length of their common prefix."""
    columns = zip(*sequences, strict=False)
    differing = (at for at, column in enumerate(columns) if len(set(column)) > 1)
    return next(differing, min(map(len, sequences)))


class Engine:
    """Greedy, so the same prompt gives the same answer. Callers take turns."""

    def __init__(self, folder: str) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self.device, self.precision = device_and_precision()
        dtype = torch.float16 if self.precision == "float16" else torch.bfloat16
        self.tokenizer: Any = transformers.AutoTokenizer.from_pretrained(folder)
        self.template = FIXED_DATE + self.tokenizer.get_chat_template()
        self.model = _load(Path(folder), dtype).to(self.device).eval()
        if self.precision == "int8":
            quantise(self.model)
        ends = self.model.generation_config.eos_token_id
        self.ends = {self.tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])}
        self.context: int = getattr(self.model.config, "max_position_embeddings", 8192)
        self.remembered: list[tuple[list[int], Memory]] = []

    def encode(
        self, messages: Sequence[dict[str, str]], tools: Sequence[Any] = (), opening: str = ""
    ) -> list[int]:
        """The tokens of a chat, ending where the reply, begun with `opening`, goes on."""
        plain = [{**m, "content": self._defuse(m["content"])} for m in messages]
        text = self.tokenizer.apply_chat_template(
            plain,
            tools=list(tools) or None,
            tokenize=False,
            add_generation_prompt=True,
            enable_thinking=False,
            chat_template=self.template,
        )
        return self._tokens(text + opening)

    def _defuse(self, text: str) -> str:
        """Keep untrusted text from ending a turn or switching the template's mode."""
        for marker in (*self.tokenizer.all_special_tokens, "<|im_start|>", "/think", "/system_"):
            text = text.replace(marker, f"{marker[0]} {marker[1:]}")
        return text

    def _tokens(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False))

    @torch.inference_mode()
    def _read(self, ids: list[int]) -> tuple[Memory, Tensor]:
        """Read what follows the longest remembered prefix; give the next token's logits."""
        shared = [_shared([ids[:-1], old]) for old, _ in self.remembered]
        known, start = max(shared, default=0), None
        if known:
            layers = self.remembered[shared.index(known)][1]
            start = [(keys[:, :, :known], values[:, :, :known]) for keys, values in layers]
        cache = transformers.DynamicCache(start)
        for at in range(known, len(ids), CHUNK):
            chunk = torch.tensor([ids[at : at + CHUNK]], device=self.device)
            output = self.model(chunk, cache=cache, use_cache=True, logits_to_keep=1)
        memory = [(keys, values) for keys, values, *_ in cache]
        self._remember(ids, memory)
        return memory, output.logits[0, -1].float()

    def _remember(self, ids: list[int], memory: Memory) -> None:
        self.remembered = [(old, m) for old, m in self.remembered if old != ids[: len(old)]]
        self.remembered.insert(0, (ids, memory))
        while sum(len(old) for old, _ in self.remembered) > max(REMEMBERED_TOKENS, len(ids)):
            self.remembered.pop()

    def choose(self, ids: list[int], options: Sequence[str]) -> dict[str, float]:
        """The probability of each option as the reply, given that it is one of them."""
        end = self.tokenizer.eos_token_id
        return self._share(ids, {option: [*self._tokens(option), end] for option in options}, 1.0)

    def _share(
        self, ids: list[int], options: dict[str, list[int]], mass: float
    ) -> dict[str, float]:
        """Divide `mass` at the first token where the options differ, and so on down."""
        common = next(iter(options.values()))[: _shared(list(options.values()))]
        if mass < UNLIKELY or all(tokens == common for tokens in options.values()):
            return dict.fromkeys(options, mass / len(options))
        branches: dict[int, dict[str, list[int]]] = {}
        for option, tokens in options.items():
            branches.setdefault(tokens[len(common)], {})[option] = tokens
        _, logits = self._read(ids + common)
        shares = logits[list(branches)].softmax(0).tolist()
        chances: dict[str, float] = {}
        for branch, share in zip(branches.values(), shares, strict=True):
            chances |= self._share(ids, branch, mass * share)
        return chances

    @torch.inference_mode()
    def generate(
        self, prompts: Sequence[list[int]], limit: int, halt: threading.Event
    ) -> list[Completion]:
        """Continue all prompts together. Each is charged its share of the time."""
        seconds, read = [], []
        for ids in prompts:
            started = time.perf_counter()
            read.append(self._read(ids))
            seconds.append(time.perf_counter() - started)
        cache, mask = self._side_by_side([memory for memory, _ in read])
        logits = torch.stack([logits for _, logits in read])
        written: list[list[int]] = [[] for _ in prompts]
        rows = list(range(len(prompts)))
        while not halt.is_set():
            started = time.perf_counter()
            tokens = logits.argmax(-1)
            for row, token in zip(rows, tokens.tolist(), strict=True):
                written[row].append(token)
            going = [
                i
                for i, row in enumerate(rows)
                if written[row][-1] not in self.ends and len(written[row]) < limit
            ]
            if not going:
                break
            if len(going) < len(rows):
                cache.batch_select_indices(torch.tensor(going, device=self.device))
            rows, mask = [rows[i] for i in going], pad(mask[going], (0, 1), value=1)
            logits = self.model(
                tokens[going, None],
                attention_mask=mask,
                position_ids=mask.sum(1, keepdim=True) - 1,
                cache=cache,
                use_cache=True,
            ).logits[:, -1]
            share = (time.perf_counter() - started) / len(rows)
            for row in rows:
                seconds[row] += share
        return [
            Completion(
                text=self.tokenizer.decode([token for token in new if token not in self.ends]),
                output_tokens=len(new),
                seconds=taken,
                cut=not self.ends & set(new[-1:]),
            )
            for new, taken in zip(written, seconds, strict=True)
        ]

    def _side_by_side(self, memories: list[Memory]) -> tuple[Any, Tensor]:
        """One cache for a batch, padded on the left, and its attention mask."""
        lengths = [memory[0][0].shape[2] for memory in memories]
        width = max(lengths)

        def stack(parts: Sequence[Tensor]) -> Tensor:
            return torch.cat([pad(part, (0, 0, width - part.shape[2], 0)) for part in parts])

        layers = (
            (stack([keys for keys, _ in layer]), stack([values for _, values in layer]))
            for layer in zip(*memories, strict=True)
        )
        mask = [[0] * (width - n) + [1] * n for n in lengths]
        return transformers.DynamicCache(layers), torch.tensor(mask, device=self.device)
