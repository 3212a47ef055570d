"""Limits the Python sockets of the tests' subprocesses to this machine. conftest.py puts it on PYTHONPATH."""

import sys

LOCAL_HOSTS = (None, "127.0.0.1", "localhost", "::1")


def reject_remote_hosts(event, arguments):
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event == "socket.connect" and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if host not in LOCAL_HOSTS:
        raise OSError(f"The tests have no network, but a subprocess contacted {host}.")


sys.addaudithook(reject_remote_hosts)
