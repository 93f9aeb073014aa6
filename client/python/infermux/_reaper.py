"""Runs a private broker for as long as its owner lives: _reaper.py OWNER_PID FOLDER COMMAND...

A script of its own. The kernel's parent-death signal follows the thread that started a process, so the broker
could not be the child of an owner that has threads.
"""

import ctypes
import os
import shutil
import signal
import subprocess
import sys

PR_SET_PDEATHSIG = 1
PARENT_DIED = signal.SIGUSR1
AWAITED = {signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, PARENT_DIED}


def signal_at_parents_death(number: int) -> None:
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(number))


def prepare_broker() -> None:
    signal_at_parents_death(signal.SIGTERM)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())


def run_broker(owner: int, command: list[str]) -> int:
    """SIGTERM lets the broker's requests finish. SIGINT and the owner's death do not."""
    broker = subprocess.Popen(command, preexec_fn=prepare_broker)
    while broker.poll() is None and os.getppid() == owner:
        received = signal.sigwait(AWAITED)
        if received == signal.SIGINT:
            break
        if received == signal.SIGTERM:
            broker.terminate()
    # It exits at once on a second signal, and two of a kind could merge.
    broker.terminate()
    broker.send_signal(signal.SIGINT)
    status = broker.wait()
    return status if status >= 0 else 128 - status


def main() -> int:
    owner, folder, *command = sys.argv[1:]
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_BLOCK, AWAITED)
    signal_at_parents_death(PARENT_DIED)
    try:
        return run_broker(int(owner), command)
    except OSError as error:
        print(f"cannot run {command[0]}: {error.strerror}", file=sys.stderr)
        return 1
    finally:
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    sys.exit(main())
