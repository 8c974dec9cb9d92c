#!/usr/bin/env python3
"""Assembles the PTX with ptxas, and checks the machine code that a card would run.

Needs ptxas, cuobjdump and nvdisasm of CUDA 12 on the PATH, and no GPU.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

SNAPSHOT = Path(__file__).resolve().parent.parent / "host/backend/cuda/ptx"
ARCHITECTURES = [52, 61, 80, 89, 90, 120]
# The oldest architecture only has to assemble.
OLDEST_INSPECTED = 61

# The whole-network kernels, with what each one's products must be made of. A run loads one of them.
NETWORKS = {
    "network_f32": ["FFMA", r"LDS\S*\.128"],
    "network_tf32": [r"HMMA\S*\.TF32", "LDSM"],
    "network_bf16": [r"HMMA\S*\.BF16", "LDSM"],
}
MAX_NETWORK_SECONDS = 4.0

MIN_FFMA_SHARE = 0.8
MAX_TRAINING_SECONDS = 5.0
# All that training dense layers can load, besides the tiled products of its precision.
TRAINING = ["gather", "dense", "loss", "optimize", "gemm_finish"]
TILES = ["small", "medium", "large"]
# A network that keeps its factors in bf16 has one module in place of "gather" and "dense".
TRAINING_BF16 = ["bf16", "loss", "optimize", "gemm_finish"]
MAX_NODE_SECONDS = 2.0
# What LayerNorm, scales, residual sums and encodings add to that.
NODES = ["layer_norm", "scale_add", "column_sums", "encoding"]

WIDE_GLOBAL_LOAD = r"LDG(STS)?\S*\.128"
WIDE_SHARED_LOAD = r"LDS\S*\.128|LDSM\S*\.4"
# Kernels, by name, and instructions that their main loops must have.
IN_MAIN_LOOP = [
    (r"(gemm|mma|bf16)_", [WIDE_GLOBAL_LOAD, WIDE_SHARED_LOAD]),
    (r"mma_", [r"HMMA\S*\.TF32", r"HMMA\S*\.BF16", r"LDGSTS"]),
    (r"bf16_", [r"HMMA\S*\.BF16", r"LDGSTS", r"LDSM"]),
]
# Whatever converts, repacks or computes a float. Only HMMA may touch factors that are bf16.
CONVERSION = r"F2F|PRMT|FFMA|FMUL|FADD"
# Loads of weights and moments that come before the main loop: three for each quad. On tensor cores
# no factor passes through registers, so there they can be told from other loads.
EARLY_LOADS = {
    f"{family}_{tile}_gradients": 3 * quads
    for family in ["mma", "bf16"]
    for tile, quads in [("small", 1), ("medium", 2)]
}
# Kernels that are bound by memory.
WITH_WIDE_LOADS = (
    r"finish_|gather_f32|narrow_|optimize|sum_squares|layer_norm_|scale_add_|column_sums"
    r"|gather_rows|scatter_add_|reduce_|table_sweep"
)

INSTRUCTION = re.compile(r"/\*([0-9a-f]{4,})\*/[\s{]+(?:@!?U?P\w+\s+)?(\S+?)(?:\s([^;}]*))?[;}]")
RESOURCES = re.compile(
    r"Function properties for (\w+)\s+(\d+) bytes stack frame, (\d+) bytes spill stores"
    r".*\n.*Used (\d+) registers"
)


@dataclass(frozen=True)
class Instruction:
    address: int
    opcode: str
    operands: str


@dataclass(frozen=True)
class Kernel:
    name: str
    registers: int
    stack_bytes: int
    spill_bytes: int
    code: list[Instruction]

    def loops(self) -> Iterator[list[Instruction]]:
        for branch in self.code:
            target = re.search(r"0x([0-9a-f]+)\s*$", branch.operands)
            if branch.opcode.startswith("BRA") and target:
                start = int(target[1], 16)
                yield [i for i in self.code if start <= i.address <= branch.address]

    def inner_loops(self) -> Iterator[list[Instruction]]:
        return (loop for loop in self.loops() if count("BRA", loop) == 1)

    def main_loop(self) -> list[Instruction]:
        """The shortest loop with the most multiply-adds, its code for edges included."""
        multiplies = "HMMA" if re.match("mma_|bf16_", self.name) else "[FD]FMA"
        return max(self.loops(), key=lambda loop: (count(multiplies, loop), -len(loop)), default=[])

    def ffma_share(self) -> float:
        loop = self.main_loop()
        return count("FFMA", loop) / max(len(loop), 1)

    def early_loads(self) -> int:
        """The 128-bit loads into registers on the way to the main loop, after any other path."""
        loop = self.main_loop()
        before = [i for i in self.code if loop and i.address < loop[0].address]
        start = max((i.address for i in before if i.opcode == "EXIT"), default=0)
        return count(r"LDG\.\S*128", [i for i in before if i.address > start])

    def problems(self) -> Iterator[str]:
        if self.stack_bytes or self.spill_bytes:
            yield f"{self.stack_bytes} bytes of stack, {self.spill_bytes} of spills"
        for names, wanted in IN_MAIN_LOOP:
            if re.match(names, self.name):
                loop = self.main_loop()
                yield from (f"no {op} in its main loop" for op in wanted if not count(op, loop))
        if self.name.startswith("bf16_") and count(CONVERSION, self.main_loop()):
            yield "a conversion in its main loop"
        if self.early_loads() < EARLY_LOADS.get(self.name, 0):
            yield f"only {self.early_loads()} loads of its update come before its main loop"
        if re.match(WITH_WIDE_LOADS, self.name) and not count(WIDE_GLOBAL_LOAD, self.code):
            yield "no 128-bit global load"
        wanted = NETWORKS.get(self.name, [])
        if wanted and not any(all(count(op, loop) for op in wanted) for loop in self.inner_loops()):
            yield f"no inner loop with {' and '.join(wanted)}"
        if self.name.startswith("gemm_large") and self.ffma_share() < MIN_FFMA_SHARE:
            yield f"only {self.ffma_share():.0%} of its main loop is FFMA"


@dataclass(frozen=True)
class Assembly:
    module: str
    sm: int
    seconds: float
    kernels: list[Kernel]


def count(opcode: str, code: list[Instruction]) -> int:
    pattern = re.compile(opcode)
    return sum(1 for instruction in code if pattern.match(instruction.opcode))


def run(*command: str | Path) -> tuple[str, float]:
    """A command's output and processor time, which other processes change little."""
    pipe, both = subprocess.PIPE, subprocess.STDOUT
    with subprocess.Popen(command, stdout=pipe, stderr=both, text=True) as process:
        output = process.stdout.read() if process.stdout else ""
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{output}")
    return output, usage.ru_utime + usage.ru_stime


def assemble(ptx: Path, sm: int) -> Assembly:
    with tempfile.TemporaryDirectory() as directory:
        cubin = Path(directory) / "module.cubin"
        log, seconds = run("ptxas", "--verbose", f"--gpu-name=sm_{sm}", "-o", cubin, ptx)
        if sm < OLDEST_INSPECTED:
            return Assembly(ptx.stem, sm, seconds, [])
        listing, _ = run("cuobjdump", "--dump-sass", cubin)
    resources = {name: tuple(map(int, numbers)) for name, *numbers in RESOURCES.findall(log)}
    kernels = []
    for section in listing.split("Function : ")[1:]:
        name = section.split()[0]
        code = [Instruction(int(at, 16), op, rest) for at, op, rest in INSTRUCTION.findall(section)]
        stack, spills, registers = resources[name]
        kernels.append(Kernel(name, registers, stack, spills, code))
    if len(kernels) != ptx.read_text().count(".entry "):
        sys.exit(f"{ptx}: some kernels are missing from the listing for sm_{sm}")
    return Assembly(ptx.stem, sm, seconds, kernels)


def oldest_target(ptx: Path) -> int:
    target = re.search(r"^\.target sm_(\d+)", ptx.read_text(), re.MULTILINE)
    return int(target[1]) if target else sys.exit(f"{ptx} has no target")


def training_seconds(assemblies: list[Assembly]) -> Iterator[tuple[int, str, float]]:
    seconds = {(assembly.module, assembly.sm): assembly.seconds for assembly in assemblies}
    for sm in sorted({assembly.sm for assembly in assemblies}):
        for family in ["gemm", "mma", "bf16"] if sm >= 80 else ["gemm"]:
            others = TRAINING_BF16 if family == "bf16" else TRAINING
            modules = others + [f"{family}_{tile}" for tile in TILES]
            yield sm, family, sum(seconds[module, sm] for module in modules)


def fastest(first: Assembly, second: Assembly) -> Assembly:
    return first if first.seconds <= second.seconds else second


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", nargs="?", type=Path, default=SNAPSHOT, help="of .ptx files")
    parser.add_argument("--sm", type=int, action="append", help="only this architecture")
    parser.add_argument("--verbose", action="store_true", help="list every kernel")
    arguments = parser.parse_args()

    modules = sorted(arguments.directory.glob("*.ptx")) or sys.exit("there is no PTX to check")
    architectures = arguments.sm or ARCHITECTURES
    jobs = [(ptx, sm) for sm in architectures for ptx in modules if sm >= oldest_target(ptx)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        assemblies = list(pool.map(lambda job: assemble(*job), jobs))
    # A shared machine's slow spell only ever adds time, so a miss is timed again before it counts.
    for _ in range(2):
        slow = {sm for sm, _, time in training_seconds(assemblies) if time >= MAX_TRAINING_SECONDS}
        assemblies = [
            fastest(assembly, assemble(ptx, sm)) if sm in slow else assembly
            for assembly, (ptx, sm) in zip(assemblies, jobs, strict=True)
        ]

    problems = []
    for assembly in assemblies:
        for kernel in assembly.kernels:
            where = f"sm_{assembly.sm} {kernel.name}"
            problems += [f"{where}: {problem}" for problem in kernel.problems()]
            if arguments.verbose or kernel.name.startswith("gemm_large"):
                loop = f"main loop of {len(kernel.main_loop())}, {kernel.ffma_share():.0%} FFMA"
                print(f"{where}: {kernel.registers} registers, {loop}")
    for sm, family, seconds in training_seconds(assemblies):
        run_kind = f"sm_{sm}, {family}_*"
        print(f"all that dense layers can load on {run_kind}: ptxas takes {seconds:.1f} s")
        if seconds >= MAX_TRAINING_SECONDS:
            problems.append(f"{run_kind}: ptxas takes {MAX_TRAINING_SECONDS} s or more")
    for sm in architectures:
        seconds = sum(a.seconds for a in assemblies if a.sm == sm and a.module in NODES)
        print(f"the other nodes on sm_{sm}: ptxas takes {seconds:.1f} s")
        if seconds >= MAX_NODE_SECONDS:
            problems.append(f"sm_{sm}, other nodes: ptxas takes {MAX_NODE_SECONDS} s or more")
    for assembly in assemblies:
        if assembly.module in NETWORKS:
            where = f"{assembly.module} on sm_{assembly.sm}"
            print(f"{where}: ptxas takes {assembly.seconds:.1f} s")
            if assembly.seconds >= MAX_NETWORK_SECONDS:
                problems.append(f"{where}: ptxas takes {MAX_NETWORK_SECONDS} s or more")
    if problems:
        sys.exit("\n".join(problems))
    print(f"{len(modules)} modules pass for {', '.join(f'sm_{sm}' for sm in architectures)}")


if __name__ == "__main__":
    main()
