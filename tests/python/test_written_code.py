"""Rewards that run what the model has written."""

import signal

import pytest
from burnish import (
    GRPOConfig,
    GRPOTrainer,
    InputError,
    check_python_modules,
    create_locked_down_function,
    execute_with_time_limit,
)
from tiny import logged


def test_imports_are_found_without_running_anything():
    code = "def f():\n    import os.path, numpy as np\n    from math import pi\n    from . import x"
    found = {"stdlib": ["math", "os"], "non_stdlib": ["numpy"], "relative_imports": 1}
    assert check_python_modules(code) == (False, found)
    assert check_python_modules("import math")[0] and "error" in check_python_modules("def (")[1]


def test_a_function_computes_with_its_helpers_and_itself():
    code = (
        "def f(n: Unknown, step=1):\n    from math import prod\n    return prod([n, f(n - step)]) if n else 1"
    )
    assert create_locked_down_function(code)(4) == 24


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("def f(): return pytest", NameError),
        ("def f(): open('made', 'w')", NameError),
        ("def f(): import os", ImportError),
        ("def f(): return f.__globals__", InputError),
        ("def f(x=print(1)): pass", InputError),
        ("print(1)\ndef f(): pass", InputError),
    ],
)
def test_a_function_has_nothing_of_the_scripts(code, error):
    with pytest.raises(error):
        create_locked_down_function(code)()


def test_an_endless_function_times_out_inside_a_reward(model):
    code = "def f():\n    try:\n        while True: pass\n    except Exception:\n        return 1"
    endless = execute_with_time_limit(0.01)(create_locked_down_function(code))

    def reward(completions, **columns):
        try:
            return [endless()] * len(completions)
        except TimeoutError:
            return [-1] * len(completions)

    args = GRPOConfig("run", num_generations=2, max_completion_length=2, max_steps=1, logging_steps=1)
    trainer = GRPOTrainer(model, reward, args, [{"prompt": "Go"}])
    trainer.train()
    assert logged(trainer, "reward") == [-1] and execute_with_time_limit(60)(abs)(-2) == 2
    assert (
        signal.getitimer(signal.ITIMER_REAL) == (0, 0) and signal.getsignal(signal.SIGALRM) == signal.SIG_DFL
    )
