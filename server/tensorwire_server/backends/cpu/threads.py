"""Spreads a kernel's grid over the cores.

Handing work to a Python thread takes tens of microseconds, which is longer than many kernels run. So
the helpers stay in native code: they poll for about 0.1 ms after each kernel, then sleep on a pipe. The
caller works too, and never waits for a helper to wake. Each thread starts on its own share of the pieces, so that
from one kernel to the next it finds the same memory in its cache.
"""

import ctypes
import functools
import os
import threading
from collections.abc import Callable

from .jit import Jit

Dispatch = Callable[[int, bytes, int, int], None]
"""Takes a kernel's address, its packed arguments, its tasks, and how many a thread claims at a time."""

PIECES_PER_THREAD = 8
"""The most that a kernel's tasks may be divided into."""

_SOURCE = """
@kernel = internal global ptr null
@arguments = internal global ptr null
@tasks = internal global i64 0
@grain = internal global i64 0
@pieces = internal global i64 0
@unclaimed = internal global i64 0, align 64
@unfinished = internal global i64 0, align 64
@sleepers = internal global i64 0, align 64
@taken = internal global [{most} x i8] zeroinitializer, align 64
@bell = internal global [{threads} x i8] zeroinitializer

declare i32 @sched_yield()
declare i64 @read(i32, ptr, i64)
declare i64 @write(i32, ptr, i64)

; Runs one piece if any is left. The job is read after the claim, when it cannot change.
define internal i1 @work(i64 %thread) {{
entry:
  br label %look
look:
  %left = load atomic i64, ptr @unclaimed acquire, align 8
  %none = icmp eq i64 %left, 0
  br i1 %none, label %idle, label %claim
claim:
  %fewer = sub i64 %left, 1
  %swap = cmpxchg ptr @unclaimed, i64 %left, i64 %fewer acq_rel acquire
  %won = extractvalue {{ i64, i1 }} %swap, 1
  br i1 %won, label %find, label %look
find:
  %pieces = load i64, ptr @pieces
  %scaled = mul i64 %thread, %pieces
  %own = udiv i64 %scaled, {threads}
  br label %try
try:
  %place = phi i64 [ %own, %find ], [ %next, %try ]
  %piece = urem i64 %place, %pieces
  %next = add i64 %place, 1
  %flag = getelementptr i8, ptr @taken, i64 %piece
  %was = atomicrmw xchg ptr %flag, i8 1 acq_rel
  %mine = icmp eq i8 %was, 0
  br i1 %mine, label %run, label %try
run:
  %kernel = load ptr, ptr @kernel
  %arguments = load ptr, ptr @arguments
  %tasks = load i64, ptr @tasks
  %grain = load i64, ptr @grain
  %start = mul i64 %piece, %grain
  %end = add i64 %start, %grain
  %stop = call i64 @llvm.smin.i64(i64 %end, i64 %tasks)
  call void %kernel(ptr %arguments, i64 %start, i64 %stop)
  atomicrmw sub ptr @unfinished, i64 1 acq_rel
  ret i1 true
idle:
  ret i1 false
}}

define void @help(i64 %thread) {{
entry:
  %byte = alloca i8
  br label %poll
poll:
  %misses = phi i64 [ 0, %entry ], [ 0, %poll ], [ %more, %pause ], [ 0, %sleep ]
  %worked = call i1 @work(i64 %thread)
  br i1 %worked, label %poll, label %pause
pause:
  call i32 @sched_yield()
  %more = add i64 %misses, 1
  %patient = icmp ult i64 %more, 400
  br i1 %patient, label %poll, label %sleep
sleep:
  atomicrmw add ptr @sleepers, i64 1 acq_rel
  call i64 @read(i32 {wait}, ptr %byte, i64 1)
  br label %poll
}}

define void @dispatch(ptr %kernel, ptr %arguments, i64 %tasks, i64 %grain) {{
entry:
  %alone = icmp sge i64 %grain, %tasks
  br i1 %alone, label %direct, label %publish
direct:
  call void %kernel(ptr %arguments, i64 0, i64 %tasks)
  ret void
publish:
  %last = sub i64 %tasks, 1
  %before = udiv i64 %last, %grain
  %pieces = add i64 %before, 1
  store ptr %kernel, ptr @kernel
  store ptr %arguments, ptr @arguments
  store i64 %tasks, ptr @tasks
  store i64 %grain, ptr @grain
  store i64 %pieces, ptr @pieces
  call void @llvm.memset(ptr @taken, i8 0, i64 %pieces, i1 false)
  store atomic i64 %pieces, ptr @unfinished release, align 8
  store atomic i64 %pieces, ptr @unclaimed release, align 8
  %asleep = atomicrmw xchg ptr @sleepers, i64 0 acq_rel
  %awake = icmp eq i64 %asleep, 0
  br i1 %awake, label %share, label %wake
wake:
  %count = call i64 @llvm.umin.i64(i64 %asleep, i64 {threads})
  call i64 @write(i32 {ring}, ptr @bell, i64 %count)
  br label %share
share:
  %worked = call i1 @work(i64 0)
  br i1 %worked, label %share, label %join
join:
  %open = load atomic i64, ptr @unfinished acquire, align 8
  %done = icmp eq i64 %open, 0
  br i1 %done, label %exit, label %pause
pause:
  call i32 @sched_yield()
  br label %join
exit:
  ret void
}}
"""


@functools.cache
def _start(threads: int) -> tuple[Dispatch, object]:
    """The cache keeps the code loaded for as long as the helpers run it: for ever."""
    wait, ring = os.pipe()
    jit = Jit()
    source = _SOURCE.format(threads=threads, most=PIECES_PER_THREAD * threads, wait=wait, ring=ring)
    library = jit.load(source, "help", "dispatch")
    for thread in range(1, threads):
        helper = ctypes.CFUNCTYPE(None, ctypes.c_int64)(library["help"])
        threading.Thread(target=helper, args=(thread,), name="kernels", daemon=True).start()
    signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_int64, ctypes.c_int64)
    return signature(library["dispatch"]), (jit, library)


def team(threads: int) -> Dispatch:
    """The process's team of that size. It runs one kernel at a time."""
    return _start(threads)[0]
