# Small word problems, in GSM8K's form.
dataset: builtin_sums
