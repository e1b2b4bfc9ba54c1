"""Each Storage op alone, beside eager torch in this process and on the same device; float32 unless the row says
otherwise. Results stay on the device, and tensorwire's time includes a round trip. Large inputs are 3000 x 3000
matrices or about 8 x 60 x 75 x 77 images, and small ones 24 x 24 or 1 x 4 x 10 x 12. OPS="a|b" runs the rows that
hold either text.
"""

import os
from collections.abc import Iterator

import numpy as np
import torch

import tensorwire as tw

from .measure import check, race
from .op_cases import Case, cases
from .report import Row, Skipped, Target, compare, duration
from .servers import tensorwire_server

_WITHIN = Target("0.5 or more", 0.5)


def _times(case: Case, dev: tw.Device, rounds: int) -> dict[str, float]:
    remote = [part for x in case.inputs for part in (tw.Storage.new(x, dev), tw.Layout.contiguous(x.shape))]
    local = [torch.from_numpy(x).to(dev.name, copy=True) for x in case.inputs]

    def ours() -> tw.LazyBuffer:
        return (case.ours(*remote) or remote[0]).array().realize()

    def theirs() -> torch.Tensor:
        result = case.theirs(*local)
        if dev.name != "cpu":
            torch.cuda.synchronize(dev.name)
        return result

    found, wanted = ours().numpy().astype(float), theirs().cpu().double().numpy().ravel()
    if case.name == "round":  # torch takes ties to even
        found = np.where(case.inputs[0].ravel() % 1 == 0.5, wanted, found)
    check(f"tensorwire, for {case.name},", found, wanted, rtol=2e-3, atol=1e-5)
    return race({"tensorwire": ours, "torch": theirs}, rounds, 0.05)


def run(device: str) -> Iterator[Row]:
    if device != "cpu" and not torch.cuda.is_available():
        raise Skipped(f"this build of torch cannot use {device}")
    with tensorwire_server(device) as server, server.connect() as dev:
        for large, small in zip(cases(3000), cases(24)):
            if any(text in large.name for text in os.environ.get("OPS", "").split("|")):
                row, brief = compare(large.name, _times(large, dev, 5), "torch", _WITHIN), _times(small, dev, 1)
                yield row._replace(
                    tensorwire=f"{row.tensorwire}; small {duration(brief['tensorwire'])}",
                    peer=f"{row.peer}; small {duration(brief['torch'])}",
                )
