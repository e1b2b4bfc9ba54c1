"""The tensorwire server. Requests flow from `api` through `sessions` and `engine` to a back end.

Commands   cli, commands, token_commands, doctor, settings; serve starts a server, and host one for each device
Access     tokens, credentials, tls; service leads from a token to one of its tenants
Requests   api/, intake, sessions, workspace, answers, leases, peers
Turns      executor, turns, watchdog
Graphs     engine, cache, reference, failures, writes, installed; compiler/, routines/, backends/
Programs   programs; splicing writes a script, runner runs it, and survey follows it on types alone
Memory     tensors, memory, residents, tidying
Disk       names, shelves, stored, disk, files
Watching   logs, meters
"""

import os

# OpenBLAS's threads spin for a long time after each call by default, which starves the kernel threads.
# It reads this when NumPy loads it; 2**18 cycles is about 0.1 ms.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "18")
