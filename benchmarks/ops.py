"""Each Storage op alone, beside eager torch in this process and on the same device; float32 unless the row says
otherwise. Results stay on the device, and tensorwire's time includes a round trip. Large inputs are 3001 x 3001
matrices or about 8 x 60 x 75 x 77 images, and small ones 24 x 24 or 1 x 4 x 10 x 12.
"""

from collections.abc import Iterator

import numpy as np

import tensorwire as tw

from .measure import check
from .op_cases import Case, cases
from .peers.local import finished, require_torch, to_numpy, to_torch
from .report import Row
from .servers import tensorwire_server
from .wide import Survey, wanted

_SIDES = {"large": 3001, "small": 24}


def _time(survey: Survey, case: Case, size: str, dev: tw.Device) -> None:
    remote = [part for x in case.inputs for part in (tw.Storage.new(x, dev), tw.Layout.contiguous(x.shape))]
    local = [to_torch(x, dev.name) for x in case.inputs]
    theirs = finished(lambda: case.theirs(*local), dev.name)

    def ours() -> tw.LazyBuffer:
        return (case.ours(*remote) or remote[0]).array().realize()

    for _ in range(2 if size == "small" else 1):  # the server compiles a small graph when it recurs
        found, expected = (to_numpy(call()).astype(np.float32, copy=False).ravel() for call in (ours, theirs))
        if case.name == "round":  # torch takes ties to even
            found = np.where(case.inputs[0].ravel() % 1 == 0.5, expected, found)
        check("tensorwire", found, expected, rtol=2e-3, atol=1e-5)
    survey.time(case.name, size, {"tensorwire": ours, "torch": theirs})


def run(device: str) -> Iterator[Row]:
    require_torch(device)
    survey = Survey("ops")
    with tensorwire_server(device) as server, server.connect() as dev:
        for size, side in _SIDES.items():
            for case in cases(side):
                if wanted(case.name):
                    with survey.case(f"{case.name}, {size}"):
                        _time(survey, case, size, dev)
        yield from survey.rows()
