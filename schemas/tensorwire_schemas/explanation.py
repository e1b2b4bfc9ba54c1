"""How a server would compute a graph: its steps, its use of memory and its generated source."""

from typing import Literal

from pydantic import BaseModel, Field


class Slot(BaseModel):
    """A value that lies in memory between steps."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    nbytes: int
    place: str = Field(description="An input, an output, or an offset in the arena. Values may take turns in one.")


class Step(BaseModel):
    kind: Literal["kernel", "library"]
    ops: list[str] = Field(description="The primitives that it computes.")
    reads: list[str]
    writes: list[str]
    source: str | None = Field(description="A kernel's LLVM IR or CUDA C.")


class Explanation(BaseModel):
    """Print it for the steps and the memory plan. Each of `steps` has its `source`."""

    device: str
    steps: list[Step]
    memory: list[Slot]
    output_bytes: int = Field(description="New memory for the results.")
    arena_bytes: int = Field(description="Memory for all the temporaries, held only while the steps run.")

    def __str__(self) -> str:
        lines = [
            f"{len(self.steps)} step{'' if len(self.steps) == 1 else 's'} on {self.device}, with "
            f"{self.output_bytes:,} bytes of new outputs and {self.arena_bytes:,} of temporaries"
        ]
        for number, step in enumerate(self.steps):
            flow = f"{', '.join(step.writes)} = {step.kind}({', '.join(step.reads)})"
            lines.append(f"{number:4}  {flow}: {' '.join(step.ops)}")
        lines.append("memory")
        lines += [f"{slot.name:>6}  {slot.dtype} {slot.shape}, in {slot.place}" for slot in self.memory]
        return "\n".join(lines)

    __repr__ = __str__
