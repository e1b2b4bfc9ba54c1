"""Sizes past which input is refused. Both ends check them before they take memory."""

MAX_RANK = 32
MAX_TENSOR_BYTES = 1 << 48
MAX_NODES = 1 << 18
MAX_HEADER_BYTES = 32 << 20
MAX_DOCUMENT_BYTES = 32 << 20
"""A JSON or plain msgpack body, which has to be parsed whole."""
MAX_JSON_ELEMENTS = 1 << 22
"""Elements in one JSON answer."""
MAX_NAME_LENGTH = 256
MAX_UNACKNOWLEDGED = 64
"""Requests of one session whose replies the client has not acknowledged."""

MAX_ITERATIONS = 1 << 20
"""Of a loop, times those of the loops around it."""
MAX_PROGRAM_DEPTH = 8
"""Loops and named programs, one inside another."""
MAX_PROGRAM_BYTES = 16 << 20
MAX_SESSION_PROGRAM_BYTES = 256 << 20
"""In all the programs that one session has stored."""

MAX_KERNEL_WEIGHT = 4096
"""The size of a custom kernel, which bounds its compile time. Most instructions count 1."""
MAX_KERNEL_DEPTH = 16
MAX_KERNEL_OPERANDS = 64
MAX_SHARED_BYTES = 32 << 10
MAX_CARRIED_BYTES = 256 << 10
"""What the threads of a block keep across barriers."""
MAX_BLOCK_DIM = 1024
MAX_GRID_DIM = (1 << 31) - 1
