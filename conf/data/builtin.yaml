dataset: builtin
