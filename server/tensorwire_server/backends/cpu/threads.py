"""Spreads a kernel's grid over the cores.

Handing work to a Python thread takes tens of microseconds, which is longer than many kernels run. So
the helpers stay in native code: they poll for about 0.1 ms after each kernel, then sleep on a pipe. The
caller works too, and never waits for a helper to wake. Each thread starts on its own share of the pieces, so that
from one kernel to the next it finds the same memory in its cache.
"""

import ctypes
import functools
import os
import struct
import threading
from collections.abc import Sequence

from ..commands import Copy, Frame, Grid, Launch, Runner, Word
from .jit import Jit

_PIECES_PER_THREAD = 8
"""The most that a kernel's tasks may be divided into."""
_PIECE_WORK = 1 << 16
"""The least that is worth handing to another thread."""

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

define internal void @dispatch(ptr %kernel, ptr %arguments, i64 %tasks, i64 %grain) {{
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

; A kernel whose arguments are a destination, a source and a count of bytes. Each task is 64 KiB.
define void @kernel_of_copies(ptr %arguments, i64 %first, i64 %stop) {{
  %words = load <3 x i64>, ptr %arguments, align 8
  %bytes = extractelement <3 x i64> %words, i32 2
  %start = shl i64 %first, 16
  %beyond = shl i64 %stop, 16
  %end = call i64 @llvm.umin.i64(i64 %beyond, i64 %bytes)
  %count = sub i64 %end, %start
  %bases = inttoptr <3 x i64> %words to <3 x ptr>
  %places = getelementptr i8, <3 x ptr> %bases, i64 %start
  %to = extractelement <3 x ptr> %places, i32 0
  %from = extractelement <3 x ptr> %places, i32 1
  call void @llvm.memcpy(ptr %to, ptr %from, i64 %count, i1 false)
  ret void
}}

; A launch in the table is its kernel, tasks, grain and count of arguments, then a slot and a constant for each.
define void @run(ptr %table, ptr %frame) {{
entry:
  %most = load i64, ptr %table
  %arguments = alloca i64, i64 %most, align 64
  %start = getelementptr i64, ptr %table, i64 1
  br label %next
next:
  %launch = phi ptr [ %start, %entry ], [ %pair, %call ]
  %kernel = load ptr, ptr %launch
  %ended = icmp eq ptr %kernel, null
  br i1 %ended, label %exit, label %begin
begin:
  %head = load <4 x i64>, ptr %launch, align 8
  %count = extractelement <4 x i64> %head, i32 3
  %pairs = getelementptr i64, ptr %launch, i64 4
  br label %more
more:
  %i = phi i64 [ 0, %begin ], [ %j, %bind ]
  %pair = getelementptr [2 x i64], ptr %pairs, i64 %i
  %bound = icmp eq i64 %i, %count
  br i1 %bound, label %call, label %bind
bind:
  %slot = load i64, ptr %pair
  %second = getelementptr i64, ptr %pair, i64 1
  %constant = load i64, ptr %second
  %source = getelementptr i64, ptr %frame, i64 %slot
  %number = load i64, ptr %source
  %word = add i64 %number, %constant
  %argument = getelementptr i64, ptr %arguments, i64 %i
  store i64 %word, ptr %argument
  %j = add i64 %i, 1
  br label %more
call:
  %tasks = extractelement <4 x i64> %head, i32 1
  %grain = extractelement <4 x i64> %head, i32 2
  call void @dispatch(ptr %kernel, ptr %arguments, i64 %tasks, i64 %grain)
  br label %next
exit:
  ret void
}}
"""


class Team:
    """Runs one kernel at a time."""

    def __init__(self, threads: int) -> None:
        wait, ring = os.pipe()
        self._pieces = _PIECES_PER_THREAD * threads
        self._jit = Jit()
        source = _SOURCE.format(threads=threads, most=self._pieces, wait=wait, ring=ring)
        self._library = library = self._jit.load(self._jit.build(source), "help", "run", "kernel_of_copies")
        self._run = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_char_p)(library["run"])
        for thread in range(1, threads):
            helper = ctypes.CFUNCTYPE(None, ctypes.c_int64)(library["help"])
            threading.Thread(target=helper, args=(thread,), name="kernels", daemon=True).start()

    def runner(self, launches: Sequence[Launch]) -> Runner:
        """Makes the launches with no Python between them."""
        numbers: list[int | float] = [max([len(launch.arguments) for launch in launches])]
        for library, (tasks, _, work), arguments in launches:
            pieces = max(min(tasks, work // _PIECE_WORK, self._pieces), 1)
            numbers += library["kernel"], tasks, -(-tasks // pieces), len(arguments)
            numbers += [number for word in arguments for number in word]
        table = struct.pack("".join(["d" if type(number) is float else "q" for number in numbers]) + "q", *numbers, 0)
        run, libraries = self._run, [launch.kernel for launch in launches]

        def runner(frame: Frame, _loaded: object = libraries) -> None:
            run(table, frame.words)

        return runner

    def copier(self, copy: Copy) -> Runner:
        nbytes = copy.source.layout.size * copy.source.dtype.itemsize
        words, grid = [Word(1, 0), Word(2, 0), Word(0, nbytes)], Grid(-(-nbytes >> 16), 1, nbytes // 4)
        run = self.runner([Launch({"kernel": self._library["kernel_of_copies"]}, grid, words)])
        return lambda frame: run(Frame([], struct.pack("3q", 0, *[place.region(frame).address for place in copy]), []))


team = functools.cache(Team)
"""The process's team of a given size. The cache keeps its code loaded for as long as the helpers run it: for ever."""
