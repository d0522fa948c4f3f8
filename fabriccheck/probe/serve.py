"""Answer the controller's requests until it hangs up or a deadline passes.

Requests come on stdin as marshalled frames, each naming the nodes that it is for. Replies go to stdout as JSON, cut
into marked lines, which survive a login script's noise and a transport that splits or labels lines.

A worker process answers. Its parent only watches, so that it can end a worker that is stuck in C or in the kernel.
"""

import marshal
import posix
import select
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    from typing import NoReturn
else:
    import _signal as signal  # the same calls, without the cost of importing enum

MARK = b"@fabriccheck:"
PIECE = 960  # with its mark, a line stays under the 1,024 bytes at which srun splits
LINES_PER_WRITE = 4  # up to 4,096 bytes reach a pipe whole, whoever else writes to it
POLLRDHUP = 0x2000
DEADLINE_WIDTH = 12


def main(address: str) -> "NoReturn":
    adopt_login_environment()
    deadlines, announce = posix.pipe()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    worker = posix.fork()
    if worker:
        posix.close(announce)
        supervise(worker, deadlines)
    try:
        posix.setpgid(0, 0)
        posix.close(deadlines)
        serve(address, announce)
    finally:
        posix._exit(0)


def adopt_login_environment() -> None:
    """Show the probe the variables that sudo took away. Programs that it starts do not inherit them."""
    for argument in sys.argv[1:]:
        for line in argument.encode(sys.getfilesystemencoding(), "surrogateescape").splitlines():
            name, _, value = line.partition(b"=")
            posix.environ[name] = value


def supervise(worker: int, deadlines: int) -> "NoReturn":
    def finish(*_: object) -> "NoReturn":
        posix._exit(stop(worker))

    try:
        posix.setpgid(worker, worker)
    except OSError:  # it has done so itself, and may have ended
        pass
    for number in (signal.SIGALRM, signal.SIGCHLD, signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, finish)
    watch = select.poll()
    watch.register(0, POLLRDHUP)  # a hang-up only; the data is the worker's
    watch.register(deadlines, select.POLLIN)
    while all(descriptor == deadlines for descriptor, _ in watch.poll()):
        seconds = posix.read(deadlines, DEADLINE_WIDTH)
        if not seconds:
            break
        signal.alarm(int(seconds))
    finish()


def stop(worker: int) -> int:
    """Kill the worker with all that it started, and give an exit status that tells of a crash."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    try:
        posix.killpg(worker, signal.SIGKILL)
    except OSError:
        pass
    for attempt in range(45):  # half a second: one that hangs in the kernel can't be waited for
        ended, status = posix.waitpid(worker, posix.WNOHANG)
        if ended:
            crashed = posix.WIFSIGNALED(status) and posix.WTERMSIG(status) != signal.SIGKILL
            return 128 + posix.WTERMSIG(status) if crashed else 0
        time.sleep(attempt * 0.0005)
    return 0


def serve(address: str, announce: int) -> None:
    def allow(seconds: int) -> None:
        posix.write(announce, str(seconds).rjust(DEADLINE_WIDTH).encode())

    replies = posix.dup(1)
    posix.dup2(2, 1)  # whatever a library prints is not a reply
    while True:
        addresses, request = marshal.load(sys.stdin.buffer)
        if address not in addresses:
            continue
        if not request:
            return
        operation, arguments, seconds, idle_seconds = marshal.loads(request)
        allow(seconds)
        send(replies, *answer(operation, arguments))
        if not idle_seconds:
            return
        allow(idle_seconds)


def answer(operation: str, arguments: object) -> "tuple[bytes, bytes]":
    module, _, function = operation.rpartition(".")
    try:
        run = getattr(__import__(module, globals(), None, [function], 1), function)
        return b"reply", to_json(run(arguments))
    except Exception as error:
        return b"error", to_json(describe(error))


def describe(error: Exception) -> str:
    trace, place = error.__traceback__, ""
    while trace:
        place = "{}:{}".format(trace.tb_frame.f_globals.get("__name__"), trace.tb_lineno)
        trace = trace.tb_next
    return "{}: {} (at {})".format(type(error).__name__, error, place)


def to_json(value: object) -> bytes:
    try:  # json's own engine; importing json takes as long as starting Python
        engine = __import__("_json")
        encode = engine.make_encoder({}, None, engine.encode_basestring_ascii, None, ":", ",", False, False, True)
        return "".join(encode(value, 0)).encode()
    except (ImportError, TypeError):
        import json

        return json.dumps(value, separators=(",", ":")).encode()


def send(descriptor: int, kind: bytes, text: bytes) -> None:
    lines = [MARK + b"+" + text[start : start + PIECE] + b"$\n" for start in range(0, len(text), PIECE)]
    lines.append(MARK + kind + b" %d\n" % len(text))
    for start in range(0, len(lines), LINES_PER_WRITE):
        block = b"".join(lines[start : start + LINES_PER_WRITE])
        while block:
            try:
                block = block[posix.write(descriptor, block) :]
            except BlockingIOError:
                select.select([], [descriptor], [])
