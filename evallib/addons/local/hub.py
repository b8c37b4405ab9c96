"""Finds a local model's files, and says plainly when this machine cannot hold them."""

import json
import os
import shutil
from pathlib import Path

from evallib.errors import InputError, require_extra

FILES = ["*.json", "*.safetensors", "*.jinja", "*.txt", "*.model"]
SUBFOLDERS = ["*/*"]
HEADROOM = 1.15  # memory needed, as a multiple of the weights
OTHER_WAYS = "Or name a smaller --model, or use --backend anthropic, claude-code or openai."


def _refuse(cause: str) -> InputError:
    return InputError(f"{cause} {OTHER_WAYS}")


def on_disk(model: str) -> Path | None:
    """The model's folder, if all its weights are there."""
    from huggingface_hub import try_to_load_from_cache

    folder = Path(model).expanduser()
    if not folder.is_dir():
        try:
            config = try_to_load_from_cache(model, "config.json")
        except ValueError:
            raise _refuse(f"{model} is neither a folder nor a hub id. Check it.") from None
        if not isinstance(config, str):
            return None
        folder = Path(config).parent
    index = folder / "model.safetensors.index.json"
    weights = json.loads(index.read_bytes())["weight_map"].values() if index.exists() else []
    needed = {"config.json", "tokenizer_config.json", *(weights or ["model.safetensors"])}
    if all((folder / name).exists() for name in needed):
        return folder
    if Path(model).expanduser().is_dir():
        raise _refuse(f"{model} lacks config.json, a tokenizer or .safetensors weights.")
    return None


def check(model: str) -> str | None:
    """Raise if the model cannot run here; else say what must be downloaded, if anything."""
    advice = (
        "They take 1 GB or more, and there is no torch for Python 3.15 or an Intel Mac. Or use "
        "--backend claude-code, anthropic or openai, which also reaches your own model in Ollama."
    )
    require_extra("local", "torch", "transformers", needed_by="The local backend", advice=advice)
    if folder := on_disk(model):
        check_memory(model, sum(file.stat().st_size for file in folder.glob("*.safetensors")))
        return None
    from huggingface_hub import constants, snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    try:
        with disable_progress_bars():
            files = snapshot_download(
                model, allow_patterns=FILES, ignore_patterns=SUBFOLDERS, dry_run=True
            )
    except Exception as fault:  # the hub client raises its own errors and its HTTP library's
        cause = f"Cannot get {model} from huggingface.co ({type(fault).__name__})."
        raise _refuse(f"{cause} Check the name and the network.") from None
    size = sum(file.file_size or 0 for file in files if file.will_download)
    cache = Path(constants.HF_HUB_CACHE)
    free = shutil.disk_usage(next(p for p in (cache, *cache.parents) if p.exists())).free
    if free < size:
        cause = f"{model} needs {size / 1e9:.1f} GB of disk, and {free / 1e9:.1f} GB are free."
        raise _refuse(f"{cause} Free some, or set HF_HOME to another disk.")
    check_memory(model, sum(file.file_size or 0 for file in files))
    return f"{model} from huggingface.co ({size / 1e9:.1f} GB, once)"


def check_memory(model: str, weights: int) -> None:
    import psutil

    limit = Path("/sys/fs/cgroup/memory.max")  # a container's share
    share = limit.read_text(encoding="ascii").strip() if os.access(limit, os.R_OK) else ""
    free = psutil.virtual_memory().available
    free = min(free, int(share)) if share.isdigit() else free
    if free < weights * HEADROOM and not shutil.which("nvidia-smi"):
        need = f"{model} needs about {weights * HEADROOM / 1e9:.1f} GB of memory"
        raise _refuse(f"{need}, and {free / 1e9:.1f} GB are free. Close other programs.")


def fetch(model: str) -> Path:
    from huggingface_hub import snapshot_download

    if not on_disk(model):
        try:
            snapshot_download(model, allow_patterns=FILES, ignore_patterns=SUBFOLDERS)
        except Exception as fault:
            cause = f"The download of {model} stopped ({type(fault).__name__})."
            raise _refuse(f"{cause} Run the command again.") from None
    if not (folder := on_disk(model)):
        raise _refuse(f"{model} has no .safetensors weights.")
    return folder
