"""Servers on loopback that count what they send and misbehave on request."""

import contextlib
import hashlib
import os
import re
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class WebServer(ThreadingHTTPServer):
    """Serves `files`. `before(handler)` may return a status to answer with, or "cut" to stop halfway."""

    request_queue_size = 64

    def __init__(self, *, ranges=True, tags=True):
        super().__init__(("127.0.0.1", 0), _WebHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.ranges, self.tags = ranges, tags
        self.files, self.sent = {}, []
        self.before = lambda handler: None

    def put(self, name, data):
        self.files[f"/{name}"] = data, f'"{hashlib.sha1(data).hexdigest()}"'
        return f"{self.url}/{name}"

    def handle_error(self, *arguments):
        """A client may hang up."""

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()


class _WebHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        fault = self.server.before(self)
        data, tag = self.server.files.get(self.path.partition("?")[0], (None, None))
        if isinstance(fault, int) or data is None:
            return self.send_error(fault or 404)
        part = (
            re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")) if self.server.ranges else None
        )
        body = memoryview(data)[int(part[1]) : int(part[2]) + 1] if part else data
        self.send_response((206 if body else 416) if part else 200)
        if part:
            self.send_header("Content-Range", f"bytes {part[1]}-{int(part[1]) + len(body) - 1}/{len(data)}")
        if self.server.tags:
            self.send_header("ETag", tag)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.close_connection = fault == "cut"
        self.server.sent.append(len(body))
        self.wfile.write(body[: len(body) // 2] if fault == "cut" else body)
        return None

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def sftp_server(root, password):
    """Serves a folder, and yields its port."""
    import paramiko

    class Login(paramiko.ServerInterface):
        def check_auth_password(self, user, given):
            return paramiko.AUTH_SUCCESSFUL if given == password else paramiko.AUTH_FAILED

        def check_channel_request(self, kind, number):
            return paramiko.OPEN_SUCCEEDED

    def on_disk(function):
        def method(self, path, *arguments):
            try:
                return function(f"{root}/{path}", *arguments) or paramiko.SFTP_OK
            except OSError as error:
                return paramiko.SFTPServer.convert_errno(error.errno)

        return method

    def describe(path):
        return paramiko.SFTPAttributes.from_stat(os.stat(path), os.path.basename(path))

    def open_file(path, flags, _):
        handle = paramiko.SFTPHandle(flags)
        handle.readfile = handle.writefile = open(path, "wb" if flags & os.O_CREAT else "rb")  # noqa: SIM115
        return handle

    class Files(paramiko.SFTPServerInterface):
        stat = lstat = on_disk(describe)
        open = on_disk(open_file)
        remove = on_disk(os.remove)
        mkdir = on_disk(lambda path, _: os.mkdir(path))
        posix_rename = on_disk(lambda old, new: os.replace(old, f"{root}/{new}"))
        list_folder = on_disk(lambda path: [describe(f"{path}/{name}") for name in os.listdir(path)])

    key, transports = paramiko.ECDSAKey.generate(), []

    def serve():
        with contextlib.suppress(OSError):
            while True:
                transports.append(paramiko.Transport(listener.accept()[0]))
                transports[-1].add_server_key(key)
                transports[-1].set_subsystem_handler("sftp", paramiko.SFTPServer, Files)
                transports[-1].start_server(threading.Event(), Login())

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield listener.getsockname()[1]
        listener.shutdown(socket.SHUT_RDWR)
    for transport in transports:
        transport.close()
