"""A fresh SQLite or PostgreSQL database for each test. PostgreSQL is a private one on loopback."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import pytest

PASSWORD = "hush-7f3a"


def postgres_programs() -> Path | None:
    """The folder of initdb. Debian keeps it off the PATH."""
    on_path = [Path(found).resolve()] if (found := shutil.which("initdb")) else []
    return next((path.parent for path in [*on_path, *Path("/usr/lib/postgresql").glob("*/bin/initdb")]), None)


class Postgres:
    def __init__(self, programs: Path, folder: Path) -> None:
        self.programs, self.folder, self.numbers = programs, folder, count()
        self.user = "nobody" if hasattr(os, "geteuid") and os.geteuid() == 0 else None  # it refuses to run as root
        if self.user:
            shutil.chown(folder, self.user)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        secret = folder / "password"
        secret.write_text(PASSWORD)
        secret.chmod(0o644)
        self.run("initdb", "-U", "sparrec", "-A", "password", f"--pwfile={secret}", "-E", "UTF8", "--no-locale", "-N")

    def run(self, program: str, *arguments: str) -> None:
        command = [self.programs / program, "-D", self.folder / "data", *arguments]
        done = subprocess.run(command, user=self.user, cwd=self.folder, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stdout + done.stderr

    def start(self) -> None:
        # Tests end processes, never the machine, so nothing needs to reach the disk itself.
        options = f"-p {self.port} -h 127.0.0.1 -c unix_socket_directories= -c shared_buffers=16MB -c fsync=off"
        self.run("pg_ctl", "start", "-w", "-l", str(self.folder / "log"), "-o", options)

    def stop(self) -> None:
        if (self.folder / "data" / "postmaster.pid").exists():
            self.run("pg_ctl", "stop", "-w", "-m", "fast")

    @contextmanager
    def stopped(self) -> Iterator[None]:
        self.stop()
        try:
            yield
        finally:
            self.start()

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Its processes stand still, while the system goes on accepting what is sent to them."""
        import psycopg

        with psycopg.connect(f"postgresql://sparrec:{PASSWORD}@127.0.0.1:{self.port}/postgres") as connection:
            own = int((self.folder / "data" / "postmaster.pid").read_text().split()[0])
            os.kill(own, signal.SIGSTOP)
            processes = [own, *(pid for (pid,) in connection.execute("SELECT pid FROM pg_stat_activity"))]
            connection.commit()
            try:
                for process in processes:
                    with suppress(ProcessLookupError):
                        os.kill(process, signal.SIGSTOP)
                yield
            finally:
                for process in processes:
                    with suppress(ProcessLookupError):
                        os.kill(process, signal.SIGCONT)

    def new_database(self, options: str = "") -> str:
        import psycopg

        server, name = f"postgresql://sparrec:{PASSWORD}@127.0.0.1:{self.port}", f"test_{next(self.numbers)}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} {options}")
        return f"{server}/{name}"


@pytest.fixture(scope="session")
def postgres() -> Iterator[Postgres]:
    """The server itself, for `with postgres.stopped():` and `postgres.new_database()`."""
    if (programs := postgres_programs()) is None:
        give_up = pytest.fail if os.environ.get("SPARREC_NEEDS_POSTGRES") else pytest.skip
        give_up("PostgreSQL's initdb is neither on the PATH nor in /usr/lib/postgresql")
    with tempfile.TemporaryDirectory(prefix="sparrec-postgres-") as folder:
        server = Postgres(programs, Path(folder))
        try:
            server.start()
            yield server
        finally:
            server.stop()


@pytest.fixture(params=["sqlite", "postgresql"])
def store_url(request: pytest.FixtureRequest, tmp_path: Path) -> str:
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'events.db'}"
    return request.getfixturevalue("postgres").new_database()
