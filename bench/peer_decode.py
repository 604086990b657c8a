"""The peers' greedy decoding: Transformers with SDPA, and llama.cpp. Prints each batch's result as JSON."""

import ctypes
import json
import os
import sys
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any


@dataclass
class Decoded:
    seconds: float  # from the first new token to the last
    ids: list[list[int]]
    precision: str = ""  # a peer's, where it chooses


Decoder = Callable[[list[list[int]], int], Decoded]


def write_gguf(folder: Path) -> None:
    """The folder's Llama as f16.gguf, and as llama.cpp's own q4_0.gguf. Heads are not put in its order for
    RoPE, which changes the tokens but not the work."""
    import gguf
    import llama_cpp
    from safetensors.torch import load_file

    config = json.loads((folder / "config.json").read_text())
    writer = gguf.GGUFWriter(folder / "f16.gguf", "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for shard in sorted(folder.glob("*.safetensors")):
        for name, weight in load_file(shard).items():
            values = weight.float() if weight.ndim == 1 else weight.half()
            writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), values.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()

    options = llama_cpp.llama_model_quantize_default_params()
    options.ftype = llama_cpp.LLAMA_FTYPE_MOSTLY_Q4_0
    with llama_cpp._utils.suppress_stdout_stderr(disable=False):
        status = llama_cpp.llama_model_quantize(
            bytes(folder / "f16.gguf"), bytes(folder / "q4_0.gguf"), ctypes.byref(options)
        )
    if status != 0:
        raise RuntimeError("llama.cpp could not quantize the model")


def transformers_decoder(folder: Path, precision: str, device: str) -> Decoder:
    import torch
    from peer_precision import name_of, peer_dtype
    from transformers import AutoModelForCausalLM

    dtype = peer_dtype(precision, device)
    model = AutoModelForCausalLM.from_pretrained(
        folder, dtype=dtype, attn_implementation="sdpa", device_map=device
    )
    model.generation_config.eos_token_id = None

    def decode(prompts: list[list[int]], steps: int) -> Decoded:
        times = []

        def note_time(ids: Any, scores: Any) -> Any:
            if device == "cuda":
                torch.cuda.synchronize()
            times.append(time.perf_counter())
            return scores

        with torch.inference_mode():
            ids = model.generate(
                torch.tensor(prompts, device=device), max_new_tokens=1 + steps, logits_processor=[note_time]
            )
        return Decoded(times[-1] - times[0], ids[:, len(prompts[0]) :].tolist(), name_of(dtype))

    return decode


def llama_cpp_decoder(path: Path) -> Decoder:
    """Through its C interface, which is the only one that batches sequences."""
    import llama_cpp as llama
    import numpy

    llama.llama_backend_init()
    model = llama.llama_model_load_from_file(bytes(path), llama.llama_model_default_params())
    vocabulary = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))

    def decode(prompts: list[list[int]], steps: int) -> Decoded:
        options = llama.llama_context_default_params()
        options.n_threads = options.n_threads_batch = len(os.sched_getaffinity(0))
        options.n_seq_max = len(prompts)
        options.n_ctx = options.n_batch = len(prompts) * (len(prompts[0]) + steps + 1)
        context = llama.llama_init_from_model(model, options)
        batch = llama.llama_batch_init(options.n_batch, 0, 1)
        sequences, cached, times = [list(prompt) for prompt in prompts], 0, []
        for _ in range(1 + steps):
            length = len(sequences[0])
            places = [
                (index, position) for index in range(len(prompts)) for position in range(cached, length)
            ]
            for row, (index, position) in enumerate(places):
                batch.token[row], batch.pos[row] = sequences[index][position], position
                batch.n_seq_id[row], batch.seq_id[row][0] = 1, index
                batch.logits[row] = position == length - 1
            batch.n_tokens, cached = len(places), length
            if llama.llama_decode(context, batch) != 0:
                raise RuntimeError("llama.cpp could not decode")
            logits = numpy.ctypeslib.as_array(llama.llama_get_logits(context), (len(prompts), vocabulary))
            for sequence, token in zip(sequences, logits.argmax(1).tolist(), strict=True):
                sequence.append(token)
            times.append(time.perf_counter())
        llama.llama_batch_free(batch)
        llama.llama_free(context)
        return Decoded(times[-1] - times[0], [sequence[len(prompts[0]) :] for sequence in sequences])

    return decode


def main(weights: str, device: str, model_folder: str, steps: str, *batches: str) -> None:
    folder = Path(model_folder)
    gguf_file = folder / f"{weights}.gguf"
    decode = (
        llama_cpp_decoder(gguf_file) if gguf_file.exists() else transformers_decoder(folder, weights, device)
    )
    prompts = [json.loads(line)["input_ids"] for line in (folder / "rows.jsonl").read_text().splitlines()]
    results = []
    for batch in map(int, batches):
        decode([prompt[:4] for prompt in prompts[:batch]], 3)  # to warm up
        results.append(asdict(decode(prompts[:batch], int(steps))))
    print(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
