"""Counts the instructions in the loops of attention's kernels, from their machine code. It needs no GPU.

It needs cuobjdump and nvdisasm on the path. Only fp16's kernels are shown, since bf16's are alike.
"""

import argparse
import math
import re
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass

KERNELS = {"attend_tile": "forward", "query_tile_backward": "queries", "key_tile_backward": "keys"}
# The mangled TilePlan: its kernel, generation, width, type and cap.
PLAN = re.compile(rf"\d({'|'.join(KERNELS)})_kernel.*?TilePlan.*?Li(\d+)E.*?DTypeE(\d)ELb(\d)")
INSTRUCTION = re.compile(r"/\*([0-9a-f]{4,})\*/\s+(?:@!?U?P\w+\s+)?([A-Z0-9_]+)(\S*)([^;]*);")
FP16 = "2"  # in DType
REGISTERS = 65536  # of a multiprocessor


@dataclass(frozen=True)
class Instruction:
    address: int
    name: str
    modifiers: str
    target: int | None  # of a branch


def read_instructions(code: str) -> list[Instruction]:
    instructions = []
    for address, name, modifiers, operands in INSTRUCTION.findall(code):
        target = int(operands.split()[-1], 16) if name == "BRA" else None
        instructions.append(Instruction(int(address, 16), name, modifiers, target))
    return instructions


def tile_loop(instructions: list[Instruction]) -> list[Instruction]:
    """The shortest loop that holds every mma."""
    products = [each.address for each in instructions if each.name == "HMMA"]
    loops = [
        (each.target, each.address)
        for each in instructions
        if each.target is not None and each.target <= products[0] and each.address >= products[-1]
    ]
    start, end = min(loops, key=lambda loop: loop[1] - loop[0])
    return [each for each in instructions if start <= each.address <= end]


def dump(option: str, file: str, architecture: int) -> str:
    command = ["cuobjdump", option, f"--gpu-architecture=sm_{architecture}", file]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def describe_kernels(file: str, architecture: int) -> list[tuple[int, bool, str, list[str]]]:
    registers = dict(re.findall(r"Function (\S+):\s+REG:(\d+)", dump("-res-usage", file, architecture)))
    rows = []
    for code in dump("-sass", file, architecture).split("Function : ")[1:]:
        symbol = code.split()[0]
        plan = PLAN.search(symbol)
        if not plan or plan[3] != FP16 or "HMMA" not in code:  # other generations' kernels are empty
            continue
        loop = tile_loop(read_instructions(code))
        count = Counter(each.name for each in loop)
        # Turing takes two instructions for each mma of 16 x 8 x 16.
        mma = sum(1 if ".16816" in each.modifiers else 0.5 for each in loop if each.name == "HMMA")
        held = int(registers[symbol])
        warps = REGISTERS // 32 // (math.ceil(held / 8) * 8)  # they are given in eights
        figures = [mma, count["LDSM"], mma / count["LDSM"], len(loop), held, warps]
        rows.append((int(plan[2]), plan[4] == "1", KERNELS[plan[1]], [f"{each:.4g}" for each in figures]))
    return sorted(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", help="the program, or object files")
    parser.add_argument("--architecture", type=int, default=90)
    arguments = parser.parse_args()
    rows = sorted(row for file in arguments.files for row in describe_kernels(file, arguments.architecture))
    if not rows:
        sys.exit(f"There is no code for sm_{arguments.architecture}. CUDAARCHS names what is built")
    print("| Head | Kernel | mma | ldmatrix | Ratio | Instructions | Registers | Warps that they allow |")
    print("|---" * 8 + "|")
    for width, capped, kernel, figures in rows:
        print("|", " | ".join([f"{width}{', capped' if capped else ''}", kernel, *figures]), "|")


if __name__ == "__main__":
    main()
