"""A worker process. LiteSVM holds the GIL and can panic, so the daemon keeps it out here.

It answers requests in order, and exits when its input closes, as it does however the daemon dies.
"""

import os
import pickle
import signal
import sys
from typing import BinaryIO

from cranker.curta import DecodeError
from cranker.rehearsal.svm.stage import Stage
from cranker.rehearsal.trials import Subject
from cranker.rehearsal.workers import messages

_NICENESS = 5  # a late send costs more than a late plan, which has a long lead


def answer(stages: dict[Subject, Stage], request: messages.Request) -> object:
    match request:
        case messages.OpenStage():
            try:
                stages[request.subject] = Stage(request)
            except Exception as error:  # solders does not export the class that it raises
                return f"LiteSVM cannot load the program: {error}"
        case messages.LoadCached():
            stage = stages[request.subject]
            return [section for section in request.sections if not stage.load_cached(section)]
        case messages.LoadPieces() if request.subject in stages:
            try:
                for piece in request.pieces:
                    stages[request.subject].load_piece(piece)
            except DecodeError as error:
                return str(error)
        case messages.LoadRun():
            stages[request.subject].load_run(request.run.address, request.copy)
        case messages.Advance():
            stage = stages[request.subject]
            return stage.advance(request.run.address, request.until_turn, request.time_slice_s)
        case messages.UnloadRun() if request.subject in stages:
            stages[request.subject].unload_run(request.run.address)
        case messages.CloseStage():
            stages.pop(request.subject, None)
    return None


def serve(requests: BinaryIO, replies: BinaryIO) -> None:
    stages: dict[Subject, Stage] = {}
    while header := requests.read(messages.LENGTH.size):
        try:
            (length,) = messages.LENGTH.unpack(header)
            reply = answer(stages, pickle.loads(requests.read(length)))
        except BaseException as error:  # a panic is not an Exception
            reply = messages.Crashed(f"{type(error).__name__}: {error}")
        replies.write(messages.frame(reply))
        replies.flush()
        if isinstance(reply, messages.Crashed):
            return


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.nice(_NICENESS)
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # a library's print must not pass for a reply
    serve(sys.stdin.buffer, replies)


if __name__ == "__main__":
    main()
