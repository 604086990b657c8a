# Products of two numbers, each with the schema of a tool that multiplies.
dataset: builtin_products
