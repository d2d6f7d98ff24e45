"""SeaweedFS on 127.0.0.1, and a proxy in front of it that adds delay and faults."""

import contextlib
import functools
import hashlib
import json
import os
import random
import shutil
import socket
import ssl
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

KEY, SECRET = "dummy-key", "dummy-secret-9f3a1c"
BUCKET = "data"

# No client may look for a machine's role.
ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": KEY,
    "AWS_SECRET_ACCESS_KEY": SECRET,
    "AWS_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
    "no_proxy": "*",
}


def find_weed():
    return shutil.which(os.environ.get("WEED") or "weed")


def reserve_port():
    """While the socket is open, the kernel hands its port to nobody. A server may ask for it."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder


class SeaweedFS:
    """The bucket `data` needs the keys. Anyone may read and list `public`."""

    def __init__(self, folder):
        import boto3
        import botocore.config

        identities = [
            {
                "name": "owner",
                "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
                "actions": ["Admin", "Read", "Write", "List"],
            },
            {"name": "anonymous", "actions": ["Read:public", "List:public"]},
        ]
        (folder / "s3.json").write_text(json.dumps({"identities": identities}))
        names = [
            f"{it}.port{kind}"
            for it in ("s3", "master", "volume", "filer")
            for kind in ("", ".grpc")
        ]
        self._holders = [reserve_port() for _ in names]
        ports = [it.getsockname()[1] for it in self._holders]
        self.port = ports[0]
        self.log = folder / "log"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [
                    *("setpriv", "--pdeathsig", "KILL", find_weed(), "server", "-s3"),
                    *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"),
                    *("-s3.port.iceberg=0", "-volume.max=64", "-master.volumeSizeLimitMB=4096"),
                    *("-master.raftHashicorp", "-master.electionTimeout=100ms"),
                    *("-master.heartbeatInterval=50ms", "-volume.minFreeSpace=0"),
                    f"-dir={folder}",
                    f"-s3.config={folder / 's3.json'}",
                    *(f"-{name}={port}" for name, port in zip(names, ports, strict=True)),
                    *(f"-{it}.localSocket={folder / it}.sock" for it in ("s3", "filer")),
                ],
                stdout=log,
                stderr=log,
                cwd=folder,
            )
        self.client = boto3.client(
            "s3",
            endpoint_url=f"http://127.0.0.1:{self.port}",
            aws_access_key_id=KEY,
            aws_secret_access_key=SECRET,
            region_name="us-east-1",
            config=botocore.config.Config(
                proxies={}, signature_version="s3v4", retries={"total_max_attempts": 1}
            ),
        )
        for bucket in (BUCKET, "public"):
            self._when_ready(lambda bucket=bucket: self.client.create_bucket(Bucket=bucket))
            self._when_ready(lambda bucket=bucket: self.put("ready", bytes(100_000), bucket))

    def _when_ready(self, action):
        import botocore.exceptions as errors

        while True:
            assert self.process.poll() is None, self.log.read_text()
            try:
                return action()
            except (errors.BotoCoreError, errors.ClientError):
                time.sleep(0.05)

    def put(self, key, data, bucket=BUCKET):
        self.client.put_object(Bucket=bucket, Key=key, Body=data)

    def upload(self, folder, prefix, pattern="*"):
        def put(path):
            self.put(f"{prefix}/{path.relative_to(folder)}", path.read_bytes())

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(put, [it for it in Path(folder).rglob(pattern) if it.is_file()]))
        return f"s3://{BUCKET}/{prefix}"

    def close(self):
        self.process.kill()
        self.process.wait()
        for holder in self._holders:
            # It has no setting for where these go.
            for path in Path("/tmp").glob(f"seaweedfs-*-grpc-{holder.getsockname()[1]}.sock"):
                path.unlink()
            holder.close()


@dataclass
class Request:
    method: str
    target: str
    headers: dict
    head: bytes
    at: float = field(default_factory=time.monotonic)
    sent: int = 0

    @property
    def path(self):
        return unquote(urlsplit(self.target).path)

    @property
    def query(self):
        return dict(parse_qsl(urlsplit(self.target).query, keep_blank_values=True))

    @property
    def is_listing(self):
        return "list-type=2" in self.target

    @property
    def subject(self):
        return self.target, self.headers.get("range")

    @property
    def is_hedge(self):
        return self.headers["user-agent"].endswith("(hedge)")

    @property
    def range(self):
        first, last = self.headers["range"].removeprefix("bytes=").split("-")
        return int(first), int(last) + 1


@dataclass
class Reply:
    status: int
    body: bytes = b""
    headers: dict = field(default_factory=dict)


def error_reply(status, code, message="", **headers):
    body = f'<?xml version="1.0"?>\n<Error><Code>{code}</Code><Message>{message}</Message></Error>'
    return Reply(status, body.encode(), {it.replace("_", "-"): to for it, to in headers.items()})


@functools.lru_cache(16)
def etag_of(data):
    return hashlib.sha1(data).hexdigest()


def file_reply(request, data):
    start, end = request.range
    end = min(end, len(data))
    if start >= end:
        return Reply(416)
    headers = {
        "ETag": f'"{etag_of(data)}"',
        "Content-Range": f"bytes {start}-{end - 1}/{len(data)}",
    }
    return Reply(206, data[start:end], headers)


RESET, STALL, CUT, STALL_IN_BODY = "reset", "stall", "cut", "stall in body"


def one_in_five(seed):
    """A rule under which that many requests fail, are cut or stall."""
    chance = random.Random(seed)
    faults = [
        *(RESET, STALL, CUT, STALL_IN_BODY),
        error_reply(500, "InternalError"),
        error_reply(503, "SlowDown"),
        Reply(429),
    ]
    return lambda request: chance.choice(faults) if chance.random() < 0.2 else None


def read_head(stream):
    head = b""
    while (line := stream.readline()) not in (b"", b"\r\n"):
        head += line
    first, *rest = head.decode("latin-1").splitlines() or [""]
    pairs = (line.partition(":") for line in rest)
    return first, {name.lower(): value.strip() for name, _, value in pairs}, head + b"\r\n"


class Proxy:
    """`rule` sees each request, and returns a Reply, a fault, or None to pass it on."""

    def __init__(self, upstream=None, rule=None, delay=0, tls=None, listener=None):
        self.upstream, self.rule, self.delay, self.tls = upstream, rule, delay, tls
        self.requests = []
        self._open, self._threads = set(), []
        self._listener = listener or socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for each in [self._listener, *self._open.copy()]:
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def bytes_sent(self):
        """Of objects, and not of listings."""
        return sum(it.sent for it in self.requests if not it.is_listing)

    def fetches(self):
        """How often each (path, start, end) was asked for. A request and its hedges are one."""
        ranged = [it for it in self.requests if not it.is_listing]
        counts = Counter((it.path, *it.range) for it in ranged if not it.is_hedge)
        ends = {(path, end) for path, _, end in counts}
        # A hedge may arrive first.
        alone = {(it.path, *it.range) for it in ranged if (it.path, it.range[1]) not in ends}
        return counts + Counter(alone)

    def bytes_fetched(self):
        return sum((end - start) * times for (_, start, end), times in self.fetches().items())

    def drain(self):
        """Waits until every client has hung up, and all that it sent has been read."""
        # This one is accepted after all of theirs.
        with socket.create_connection(self._listener.getsockname()) as last:
            last.shutdown(socket.SHUT_WR)
            last.recv(1)
        while self._threads:
            self._threads.pop().join()

    def forget(self):
        self.drain()
        self.requests.clear()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                thread = threading.Thread(target=self._serve, args=[client], daemon=True)
                self._threads.append(thread)
                thread.start()

    def _serve(self, client):
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            stack.enter_context(client).setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self.tls:
                client = stack.enter_context(self.tls.wrap_socket(client, server_side=True))
            self._open.add(client)
            stack.callback(self._open.discard, client)
            # A process that the test has forked may have the socket too.
            stack.callback(client.shutdown, socket.SHUT_RDWR)
            incoming, server = stack.enter_context(client.makefile("rb")), None
            while (head := read_head(incoming))[0]:
                request = Request(*head[0].split()[:2], *head[1:])
                self.requests.append(request)
                action = self.rule(request) if self.rule else None
                time.sleep(self.delay)
                if isinstance(action, Reply):
                    self._reply(client, request, action)
                    continue
                if action not in (RESET, STALL):
                    if not server:
                        server = stack.enter_context(
                            socket.create_connection(("127.0.0.1", self.upstream))
                        )
                        answers = stack.enter_context(server.makefile("rb"))
                    server.sendall(request.head)
                    self._pass_on(answers, client, request, is_cut=action is not None)
                if action in (STALL, STALL_IN_BODY):
                    incoming.read()
                if action:
                    return

    def _reply(self, client, request, reply):
        headers = {"Content-Length": len(reply.body), **reply.headers}
        if "Transfer-Encoding" in headers:
            del headers["Content-Length"]
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        request.sent = len(reply.body) if reply.status < 300 else 0
        client.sendall(f"HTTP/1.1 {reply.status} X\r\n{lines}\r\n".encode() + reply.body)

    def _pass_on(self, answers, client, request, is_cut):
        _, headers, head = read_head(answers)
        left = 0 if request.method == "HEAD" else int(headers.get("content-length", 0))
        if headers.get("transfer-encoding") == "chunked":
            body = b""
            while size := int(line := answers.readline(), 16):
                body += line + answers.read(size + 2)
            body += line + answers.readline()
            client.sendall(head + body[: len(body) // (1 + is_cut)])
            return
        client.sendall(head)
        left //= 1 + is_cut
        buffer = memoryview(bytearray(min(left, 1 << 18)))
        while left and (size := answers.readinto1(buffer[:left])):
            request.sent += size
            client.sendall(buffer[:size])
            left -= size


def make_tls(folder, name="IP:127.0.0.1"):
    """A server's context, and the file that a client has to trust for it."""
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    command += ["-nodes", "-subj", "/CN=test", "-addext", f"subjectAltName={name}"]
    command += ["-addext", "basicConstraints=critical,CA:FALSE"]
    subprocess.run([*command, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    return context, certificate
