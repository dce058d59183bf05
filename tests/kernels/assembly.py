"""Prints the assembly of units for another processor, without running or emulating it.

    python -m tests.kernels.assembly aarch64-unknown-linux-gnu neoverse-n1 gemm_4:float32 serve

LLVM's comments mark the inner loops, and each spill of a register to the stack.
"""

import argparse

from llvmlite import binding

from transom.kernels.cpu import target as target_module


def show(triple, cpu, names):
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    target = target_module.describe(triple, cpu)
    target_module.target = lambda: target
    from transom.kernels.cpu.compiler import units

    for name in names:
        module, machine = units.optimised_module(units.Unit(*name.split(":"))), target.machine()
        module.triple, module.data_layout = triple, str(machine.target_data)
        machine.set_asm_verbosity(True)
        print(machine.emit_assembly(module))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("triple")
    parser.add_argument("cpu")
    parser.add_argument("names", nargs="+", metavar="unit[:dtype]")
    show(**vars(parser.parse_args()))
