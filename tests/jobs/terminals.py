"""Jobs whose output goes to a pseudo-terminal or a pipe that the test holds."""

import fcntl
import os
import select

import pytest

# Opening the terminal makes it that of the new session. $0 is the terminal's name.
IN_SESSION = ["setsid", "sh", "-c", 'exec "$@" <>"$0" >&0 2>&0']
WITH_SIGNALS = ["env", "--default-signal=INT,HUP"]  # whatever the tests were started with


class Reader:
    def __init__(self, descriptor, prefix):
        self.descriptor = descriptor
        self.prefix = prefix  # for a command
        self.taken = b""

    def read(self, most=1 << 30):
        """Takes what is there now, and returns all that it has taken."""
        goal = len(self.taken) + most
        while len(self.taken) < goal and select.select([self.descriptor], [], [], 0)[0]:
            try:
                more = os.read(self.descriptor, min(goal - len(self.taken), 1 << 16))
            except OSError:  # a terminal that nothing has open
                break
            if not more:
                break
            self.taken += more
        return self.taken.decode(errors="replace").replace("\r\n", "\n")

    def type(self, keys):
        os.write(self.descriptor, keys)

    def close(self):
        if self.descriptor >= 0:
            os.close(self.descriptor)
        self.descriptor = -1


@pytest.fixture(name="terminal")
def terminal_fixture():
    master, slave = os.openpty()
    reader = Reader(master, [*WITH_SIGNALS, *IN_SESSION, os.ttyname(slave)])
    yield reader
    reader.close()
    os.close(slave)


@pytest.fixture(name="pipe")
def pipe_fixture(tmp_path):
    """It holds one page, and takes both streams."""
    os.mkfifo(tmp_path / "pipe")
    descriptor = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, 4096)
    reader = Reader(descriptor, ["sh", "-c", 'exec "$@" >"$0" 2>&1', tmp_path / "pipe"])
    yield reader
    reader.close()
