"""Starts infermuxd, and learns that it serves as systemd does: from READY=1 on the socket in $NOTIFY_SOCKET.

It imports nothing of the package, so that tests can use it in interpreters that lack the extension.
"""

import contextlib
import os
import socket
import subprocess
import time
from collections.abc import Mapping, Sequence
from typing import Any

_EXIT_CHECK_SECONDS = 0.01  # This delays only the news of a failed start.


class BrokerProcess(subprocess.Popen[bytes]):
    """`command` runs infermuxd, directly or through a wrapper. Call `wait_until_ready` next, and once."""

    def __init__(
        self, command: Sequence[str | os.PathLike[str]], env: Mapping[str, str] = os.environ, **options: Any
    ) -> None:
        # An abstract address leaves no file. It is random, since the broker still uses it after we close it.
        name = f"infermux-{os.urandom(8).hex()}"
        self._notices = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        try:
            self._notices.bind(f"\0{name}")
            self._notices.settimeout(_EXIT_CHECK_SECONDS)
            super().__init__(command, env={**env, "NOTIFY_SOCKET": f"@{name}"}, **options)
        except BaseException:
            self._notices.close()
            raise

    def wait_until_ready(self, timeout: float | None = None) -> bool:
        """Returns False if the process ends first. Like `wait`, it may raise subprocess.TimeoutExpired."""
        start = time.monotonic()
        try:
            while self.poll() is None:
                with contextlib.suppress(TimeoutError):
                    if b"READY=1" in self._notices.recv(4096).splitlines():
                        return True
                if timeout is not None and time.monotonic() - start > timeout:
                    raise subprocess.TimeoutExpired(self.args, timeout)
            return False
        finally:
            # A forked process may hold the socket too. If unread notices filled it, the broker would block.
            self._notices.shutdown(socket.SHUT_RD)
            self._notices.close()
