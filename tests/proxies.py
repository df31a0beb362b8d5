"""A private nginx on loopback, as the reverse proxy in front of a server."""

import os
import shutil
import socket
import subprocess
from contextlib import contextmanager

import pytest
from serving import until

# The lines that the manual shows.
LOCATION = """
merge_slashes off;
location {prefix}/ {{
    proxy_pass {upstream}/;
    proxy_set_header Host $host;
    {more}
}}
"""
CONFIGURATION = """
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
    access_log access.log;
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi;
    scgi_temp_path scgi;
    server {{
        listen 127.0.0.1:{port};
        {location}
    }}
}}
"""


@contextmanager
def nginx(folder, upstream, prefix="", more=""):
    """The address under which it passes requests on. Its logs are in the folder."""
    if not (program := shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")):
        (pytest.fail if os.environ.get("SPARREC_NEEDS_NGINX") else pytest.skip)("needs nginx")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    location = LOCATION.format(prefix=prefix, upstream=upstream, more=more)
    (folder / "nginx.conf").write_text(CONFIGURATION.format(port=port, location=location))
    with subprocess.Popen([program, "-p", folder, "-c", "nginx.conf", "-e", "error.log"]) as process:
        try:
            until(lambda: process.poll() is not None or (folder / "nginx.pid").exists())  # by then, it listens
            assert process.poll() is None, (folder / "error.log").read_text()
            yield f"http://127.0.0.1:{port}{prefix}"
        finally:
            process.terminate()
