"""Small wheels, and a package index on loopback that serves them."""

import base64
import hashlib
import threading
import zipfile
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def make_wheel(folder, name, version, files=None, *, tag="py3-none-any", needs=(), python=None):
    """By default it holds one module, which knows its version and its tag."""
    files = files or {f"{name}.py": f"VERSION, TAG = {version!r}, {tag!r}\n"}
    info = f"{name}-{version}.dist-info"
    fields = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    fields += [f"Requires-Dist: {need}" for need in needs]
    fields += [f"Requires-Python: {python}"] if python else []
    files = {
        **files,
        f"{info}/METADATA": "\n".join(fields) + "\n",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    folder.mkdir(exist_ok=True)
    path = folder / f"{name}-{version}-{tag}.whl"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for member, content in files.items():
            archive.writestr(zipfile.ZipInfo(member), content, zipfile.ZIP_DEFLATED)
    return path


@contextmanager
def serve_index(folder, login=None, *, hashes=True):
    """Yields the server, with its `url` and the paths that were `asked` for."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.path)
            kind, _, name = self.path.strip("/").partition("/")
            files = list(folder.glob(name if kind == "files" else f"{name.replace('-', '_')}-*"))
            wanted = login and f"Basic {base64.b64encode(login.encode()).decode()}"
            if wanted and self.headers["Authorization"] != wanted:
                self.answer(401)
            elif not files:
                self.answer(404)
            elif kind == "files":
                self.answer(200, files[0].read_bytes())
            else:
                self.answer(200, "".join(map(link, files)).encode())

        do_HEAD = do_GET

        def answer(self, status, body=b""):
            self.send_response(status)
            self.send_header("Content-Type", "text/html")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        def log_message(self, *_):
            pass

    def link(path):
        digest = f"#sha256={hashlib.sha256(path.read_bytes()).hexdigest()}" if hashes else ""
        return f'<a href="/files/{path.name}{digest}">{path.name}</a>'

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.url = [], f"http://127.0.0.1:{server.server_port}/simple"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
