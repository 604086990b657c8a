# Instructions and answers (Taori et al., Stanford; CC BY-NC 4.0, so not for commercial use).
dataset: tatsu-lab/alpaca
