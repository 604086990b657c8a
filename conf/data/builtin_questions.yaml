# Questions about a sentence, each with an answer of one word.
dataset: builtin_questions
