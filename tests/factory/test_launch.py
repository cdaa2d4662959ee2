import hashlib
import io
import json
import os
import ssl
import subprocess
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

from gateway.factory.entries import LAUNCH
from gateway.security.ca import Authority


def test_a_pilot_that_is_removed_as_it_starts_leaves_nothing_on_the_node(tmp_path):
    with zipfile.ZipFile(pilot := io.BytesIO(), "w") as archive:
        for package in ("gateway", "gateway/local_pool", "gateway/local_pool/pilot"):
            archive.writestr(f"{package}/__init__.py", "")
        archive.writestr("gateway/local_pool/pilot/main.py", "import os; os.kill(os.getpid(), 15)")

    class Download(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(pilot.getvalue())

    authority, context = Authority(str(tmp_path / "ca")), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.certify_host(["127.0.0.1"])
    context.load_cert_chain(authority.host_file)
    (node := tmp_path / "node").mkdir()
    with HTTPServer(("127.0.0.1", 0), Download) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.handle_request, daemon=True).start()
        order = {"urls": [f"https://127.0.0.1:{server.server_port}"], "runtime": 0, "idle_time": 0}
        order["digest"] = hashlib.sha256(pilot.getvalue()).hexdigest()
        env = {"PATH": os.environ["PATH"], "TMPDIR": str(node), "GW_PILOT": json.dumps(order)}
        assert subprocess.run(["sh", LAUNCH], env=env).returncode == 143
    assert not os.listdir(node)
