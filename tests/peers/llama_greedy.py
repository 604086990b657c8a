"""llama_greedy.py LIBRARY GGUF LORA CONTEXT COUNT ID... prints llama.cpp's greedy tokens and logits.

It calls the library, because the server gives no logits and refuses the broken UTF-8 that a random model
writes. It is a process of its own, because PyTorch has another OpenMP.
"""

import ctypes
import json
import sys
from ctypes import POINTER, c_char_p, c_float, c_int32, c_void_p


class ModelParameters(ctypes.Structure):
    _fields_ = [("all", c_void_p * 32)]  # more than the library writes or reads


class ContextParameters(ctypes.Structure):
    _fields_ = [
        ("context", c_int32),
        ("batch", c_int32),
        ("between", c_int32 * 9),
        ("flash_attention", c_int32),
        ("rest", c_void_p * 32),
    ]


class Batch(ctypes.Structure):
    _fields_ = [("count", c_int32), ("arrays", c_void_p * 6)]


def main(library, path, lora, context_size, count, *prompt):
    llama = ctypes.CDLL(library)

    def call(name, result, *arguments):
        function = getattr(llama, f"llama_{name}")
        function.restype = result
        return function(*arguments)

    call("backend_init", None)
    defaults = call("model_default_params", ModelParameters)
    model = c_void_p(call("model_load_from_file", c_void_p, c_char_p(path.encode()), defaults))
    assert model
    parameters = call("context_default_params", ContextParameters)
    parameters.context = parameters.batch = int(context_size)
    parameters.flash_attention = 0  # it sums in fp16, which would hide small faults
    context = c_void_p(call("init_from_model", c_void_p, model, parameters))
    call("set_n_threads", None, context, 1, 1)
    if lora != "none":
        adapter = c_void_p(call("adapter_lora_init", c_void_p, model, c_char_p(lora.encode())))
        assert adapter
        call(
            "set_adapters_lora",
            c_int32,
            context,
            (c_void_p * 1)(adapter),
            ctypes.c_size_t(1),
            (c_float * 1)(1),
        )
    vocabulary = call("vocab_n_tokens", c_int32, c_void_p(call("model_get_vocab", c_void_p, model)))

    tokens, logits = [], []
    for _ in range(int(count)):
        ids = tokens[-1:] or [int(word) for word in prompt]
        array = (c_int32 * len(ids))(*ids)
        assert call("decode", c_int32, context, call("batch_get_one", Batch, array, len(ids))) == 0
        logits.append(call("get_logits_ith", POINTER(c_float), context, -1)[:vocabulary])
        tokens.append(max(range(vocabulary), key=logits[-1].__getitem__))
    print(json.dumps({"tokens": tokens, "logits": logits}))


if __name__ == "__main__":
    main(*sys.argv[1:])
