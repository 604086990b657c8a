import pickle
import threading

import burnish
import numpy as np
import pytest
from burnish import InputError, SamplingParams, TextIteratorStreamer
from tiny import chat, command, sft


def test_gives_the_commands_tokens(model, tokenizer):
    inputs = tokenizer.apply_chat_template(chat("Hello"), add_generation_prompt=True, return_tensors="pt")
    expected = command(
        "generate", f"model={model.name_or_path}", "prompt=Hello", "generation.max_generation_steps=9"
    )
    for outputs in (model.generate(inputs, max_new_tokens=9), model.generate(**inputs, max_new_tokens=9)):
        assert outputs[0].tolist() == inputs["input_ids"][0].tolist() + expected["completion_ids"]
        assert (
            tokenizer.decode(outputs[0, inputs.shape[-1] :], skip_special_tokens=True)
            == expected["completion"]
        )


@pytest.mark.parametrize("side", ["left", "right"])
def test_padding_changes_no_answer(model, tokenizer, side):
    texts = ["One", "A rather longer prompt"]
    tokenizer.padding_side = side
    inputs = tokenizer(texts, padding=True, return_tensors="pt")
    assert inputs.attention_mask[0, 0] == (side == "right")
    together = model.generate(**inputs, max_new_tokens=4)[:, -4:]
    alone = [
        model.generate(**tokenizer(text, return_tensors="pt"), max_new_tokens=4)[0, -4:] for text in texts
    ]
    assert np.array_equal(together, alone)


def test_samples_differ_from_call_to_call_and_repeat_with_a_seed(model):
    def sample():
        return model.generate(
            [[5]], do_sample=True, top_k=0, max_new_tokens=12, num_return_sequences=2
        ).tolist()

    burnish.set_seed(1)
    first, second = sample(), sample()
    burnish.set_seed(1)
    assert sample() == first != second and first[0] != first[1]


def test_each_way_to_stop(model, tokenizer):
    def sample(**options):
        burnish.manual_seed(2)
        return model.generate([[5, 6]], do_sample=True, temperature=9, **options)[0].tolist()

    whole = sample(eos_token_id=[])
    assert len(whole) == 22
    assert sample(max_length=5) == sample(eos_token_id=whole[4]) == whole[:5]
    assert sample(stopping_criteria=[lambda ids, scores: ids.shape[1] >= 5]) == whole[:5]
    word = next(
        id for id in whole[3:] if tokenizer.decode(id).strip().isalpha() and len(tokenizer.decode(id)) > 2
    )
    assert sample(stop_strings=tokenizer.decode(word), tokenizer=tokenizer) == whole[: whole.index(word) + 1]


def test_padding_is_found_without_a_mask_and_shown_to_criteria(model):
    alone = model.generate([[5, 6]], max_new_tokens=3, eos_token_id=[]).tolist()
    done = burnish.StoppingCriteriaList([lambda ids, scores: ids.shape[1] >= 7])
    padded = model.generate([[9, 9, 5, 6]], pad_token_id=9, eos_token_id=[], stopping_criteria=done)
    assert padded[:, 2:].tolist() == alone


def test_ids_behave_as_pytorchs_and_as_numpys(tokenizer):
    ids = burnish.Tensor.of([[1, 2]])
    assert ids.repeat(2, 1).tolist() == [[1, 2], [1, 2]]
    assert np.repeat(ids, 2, axis=1).tolist() == [[1, 1, 2, 2]]
    assert ids.transpose(0, 1).tolist() == np.transpose(ids).tolist() == [[1], [2]]
    listed = tokenizer.apply_chat_template(chat("Hi"))
    listed += [5, 6]
    assert listed[-2:] == [5, 6]


def test_streams_to_another_thread(model, tokenizer):
    streamer = TextIteratorStreamer(tokenizer, skip_prompt=True, timeout=60)
    threading.Thread(target=model.generate, args=([[5, 6]],), kwargs={"streamer": streamer}).start()
    assert "".join(streamer) == tokenizer.decode(model.generate([[5, 6]])[0, 2:])


def test_fast_generate_takes_the_adapter_that_it_is_asked_for(model):
    def answer(request=None):
        return model.fast_generate(["Row 3"], SamplingParams(temperature=0), request)[0].outputs[0].token_ids

    base = answer()
    sft(model, num_train_epochs=4).train()
    own = model.generate(model.tokenizer.encode("Row 3"), max_new_tokens=16).tolist()
    assert answer() == base != answer(model.load_lora("run/adapter"))
    assert own[0][-3:] == answer(model.load_lora("run/adapter"))[-3:]
    assert model.generate(model.tokenizer.encode("Row 3"), max_new_tokens=16).tolist() == own


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        ("Hello", {}, "generate takes ids"),
        ([[]], {}, "prompt 1 has no tokens"),
        ([[1, 9999]], {}, "9999 is outside the model's vocabulary"),
        ([[1, -100]], {}, "-100 is not a token id"),
        ([[1.5]], {}, "expected one list of token ids"),
        ([[1] * 3000], {}, "leaves no room in the model's context"),
        ([[1]], {"attention_mask": [[1, 1]]}, "shape of its input_ids"),
        ([[1]], {"max_new_tokens": 0}, "max_new_tokens is 0"),
        ([[1]], {"do_sample": True, "top_p": 2}, "top_p is 2 .from generate's top_p"),
        ([[1]], {"do_sample": True, "temperature": float("nan")}, "generate's temperature"),
        ([[1]], {"num_beams": 4}, "num_beams=4 is not supported. There is no beam search"),
    ],
)
def test_bad_input_is_named(model, inputs, options, message):
    with pytest.raises(InputError, match=message):
        model.generate(inputs, **options)


def test_tokenizer_cuts_pads_and_pickles(models):
    tokenizer = burnish.AutoTokenizer.from_pretrained(models["mistral"])
    ids = tokenizer.encode("one two three")
    assert tokenizer("one two three", truncation=True, max_length=3).input_ids == ids[:3]
    tokenizer.truncation_side = "left"
    assert tokenizer("one two three", truncation=True, max_length=3).input_ids == [ids[0], *ids[-2:]]
    tokenizer.pad_token = tokenizer.unk_token
    copy = pickle.loads(pickle.dumps(tokenizer))
    assert copy("one two three", padding="max_length", max_length=len(ids) + 2).input_ids == [*ids, 0, 0]
    with pytest.raises(InputError, match="has no chat template"):
        tokenizer.apply_chat_template(chat("Hi"))
    tokenizer.chat_template = "{{ messages[0].content }}{{ '?' if enable_thinking else '!' }}"
    assert tokenizer.apply_chat_template(chat("Hi"), tokenize=False, enable_thinking=True) == "Hi?"
