name: google/gemma-4-E4B-it
