# Grade-school maths problems with worked answers (Cobbe et al., OpenAI; MIT licence).
# Its subset "main" is the default one, so no subset is set that could outlive another data.dataset.
dataset: openai/gsm8k
