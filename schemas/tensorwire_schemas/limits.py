"""Sizes past which input is refused. Both ends check them before they take memory."""

MAX_RANK = 32
MAX_TENSOR_BYTES = 1 << 48
MAX_NODES = 1 << 18
MAX_EDGES = 8 * MAX_NODES
"""The inputs of all a graph's nodes."""
MAX_PRIMITIVES = 8 * MAX_NODES
"""What a graph's ops expand to."""
MAX_PORTS = 1 << 16
"""The inputs of a REST graph; and likewise the values that it fetches, and that it keeps."""
MAX_REST_HANDLES = 1 << 16
"""Of one tenant. A tensor with no elements costs nothing against a quota."""
MAX_SDK_HANDLES = 1 << 20
"""In all of one tenant's sessions."""
MAX_HEADER_BYTES = 32 << 20
MAX_DOCUMENT_BYTES = 32 << 20
"""A JSON or plain msgpack body, which has to be parsed whole."""
MAX_DOCUMENT_VALUES = 1 << 23
MAX_DOCUMENT_CONTAINERS = 1 << 21
MAX_TENANT_DOCUMENT_BYTES = 2 * MAX_DOCUMENT_BYTES
"""Of the bodies that one tenant has in progress; and likewise of the answers."""
MAX_WAIT_SECONDS = 60
"""For room among those, and for the next bytes of a body."""
MAX_JSON_ELEMENTS = 1 << 22
"""Elements in one JSON answer."""
MAX_NAME_LENGTH = 256
MAX_UNACKNOWLEDGED = 64
"""Requests of one session whose replies the client has not acknowledged."""
MAX_QUEUED_BYTES = 8 << 20
"""In the requests of one session that wait behind another. Past it, the server stops reading until they have run."""
MAX_SESSIONS = 512
"""Of one tenant."""

MAX_ITERATIONS = 1 << 20
"""Of a loop, times those of the loops around it."""
MAX_PROGRAM_DEPTH = 8
"""Loops and named programs, one inside another."""
MAX_GRADIENT_ORDER = 6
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
