name: unsloth/gemma-2b-it
