"""Turns LLVM IR into machine code for this processor."""

import itertools
from typing import Any

import llvmlite.binding as llvm

from tensorwire_schemas import __version__


class Jit:
    def __init__(self) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        features = llvm.get_host_cpu_features()
        self.cpu: str = llvm.get_host_cpu_name()
        self.bits = 512 if features.get("avx512f") else 256 if features.get("avx") else 128
        self.registers = 32 if self.bits == 512 or features.get("neon") else 16
        target = llvm.Target.from_triple(llvm.get_process_triple())
        self._machine = target.create_target_machine(
            self.cpu, features.flatten(), opt=2, reloc="pic", codemodel="small"
        )
        self.toolchain = f"{__version__} {llvm.llvm_version_info} {target.triple} {self.cpu} {features.flatten()}"
        self._linker = llvm.create_lljit_compiler()
        self._names = itertools.count()

    def build(self, source: str) -> bytes:
        context = llvm.create_context()  # its own, because a context keeps every constant that it has seen
        with llvm.parse_assembly(source, context) as module:
            module.triple, module.data_layout = self._machine.triple, str(self._machine.target_data)
            module.verify()
            code: bytes = self._machine.emit_object(module)
        return code

    def load(self, code: bytes, *symbols: str) -> Any:
        """A library that gives the symbols' addresses by name. Its code is unloaded when it is dropped."""
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        for symbol in symbols:
            builder.export_symbol(symbol)
        return builder.link(self._linker, f"library{next(self._names)}")
