"""Each service's protocol and credentials, against mocks that answer as its documentation says."""

import base64
import json
import logging
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import quote, quote_plus

import pytest
import ringfeed
from object_store import Proxy, Reply, error_reply, etag_of, file_reply, make_tls
from remote_runs import MIB, STORED, command, texts
from trainers import COMMAND, ending, processes_named

pytestmark = pytest.mark.usefixtures("no_credentials")

FILES = {"set/a b+c.txt": b"1\n2\n", "set/b.txt": b"3\n", "set/c&d.txt": b"4\n", "top.txt": b"5\n"}
SECRET = "hush4f9c2e"


def bucket(files, allows=lambda request: None):
    """ListObjectsV2 and GET, as S3 and Google have them. The first page of a listing is empty."""

    def entry(key):
        if key not in files:
            return f"<CommonPrefixes><Prefix>{quote_plus(key, '/')}</Prefix></CommonPrefixes>"
        return (
            f"<Contents><Key>{quote_plus(key, '/')}</Key><Size>{len(files[key])}</Size>"
            f"<ETag>&quot;{etag_of(files[key])}&quot;</ETag></Contents>"
        )

    def rule(request):
        if refusal := allows(request):
            return refusal
        key = request.path.removeprefix("/bucket/")
        if not request.is_listing:
            return (
                file_reply(request, files[key]) if key in files else error_reply(404, "NoSuchKey")
            )
        prefix = request.query["prefix"]
        rests = [it.removeprefix(prefix).partition("/") for it in files if it.startswith(prefix)]
        keys = sorted({prefix + name + slash for name, slash, _ in rests})
        page = int(request.query.get("continuation-token", "a+/=0")[4:])
        body = "".join(map(entry, keys[max(2 * page - 2, 0) : 2 * page]))
        if more := 2 * page < len(keys):
            body += f"<NextContinuationToken>a+/={page + 1}</NextContinuationToken>"
        body += f"<IsTruncated>{str(more).lower()}</IsTruncated><EncodingType>url</EncodingType>"
        root = 'ListBucketResult xmlns="http://doc.s3.amazonaws.com/2006-03-01"'
        return Reply(200, f"<?xml version='1.0'?><{root}>{body}</ListBucketResult>".encode())

    return rule


@pytest.fixture
def server(monkeypatch):
    with Proxy(rule=bucket(FILES)) as made:
        for name in ("AWS_ENDPOINT_URL", "STORAGE_EMULATOR_HOST", "HF_ENDPOINT"):
            monkeypatch.setenv(name, made.url)
        yield made


def write_tool(path, script):
    path.unlink(missing_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


def needs(word, refusal=error_reply(403, "AccessDenied")):  # noqa: B008
    return lambda request: None if word.encode() in request.head else refusal


@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_a_bucket_is_listed_page_by_page(server, scheme):
    server.rule = bucket({**FILES, "set/": b""})
    assert texts(f"{scheme}://bucket/set") == ["1", "2", "3", "4"]
    assert texts(f"{scheme}://bucket/*/[ac]*") == ["1", "2", "4"]
    assert texts(f"{scheme}://bucket/{{top,set/b}}.txt") == ["5", "3"]


def test_no_key_leads_outside_the_cache(server, tmp_path):
    key = "set/../../../../escaped.txt"
    server.rule = bucket({key: b"1\n", "set/a.txt": b"2\n"})
    cache = tmp_path / "a/b/c/d/cache"
    assert texts([f"s3://bucket/{key}", "s3://bucket/set/*.txt"], cache_dir=cache) == ["1", "2"]
    assert [it for it in tmp_path.rglob("*") if it.is_file() and not it.is_symlink()] == [
        *cache.iterdir()
    ]


@pytest.mark.parametrize(
    ("reply", "error", "words"),
    [
        (error_reply(403, "AccessDenied", SECRET), PermissionError, "403 AccessDenied"),
        (error_reply(403, "RequestTimeTooSkewed"), PermissionError, "clock is wrong"),
        (error_reply(403, "InvalidObjectState"), PermissionError, "archived"),
        (error_reply(404, "NoSuchBucket"), FileNotFoundError, "no such bucket"),
        (error_reply(301, "PermanentRedirect"), OSError, "301.*region or endpoint"),
        (Reply(400, b"<Code>\x1b[2J</Code>"), OSError, "HTTP 400: "),
        (Reply(200, b"<html>Sign in</html>"), OSError, "isn't a listing"),
    ],
)
def test_an_error_names_the_url_the_status_and_the_cause(server, reply, error, words):
    server.rule = lambda request: reply
    with pytest.raises(error, match=f"s3://bucket.*{words}") as caught:
        texts("s3://bucket/set/*")
    assert SECRET not in str(caught.value)


def test_a_buckets_region_is_learned(server, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "key")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    moved = error_reply(301, "PermanentRedirect", x_amz_bucket_region="eu-west-3")
    server.rule = bucket(FILES, needs("/eu-west-3/s3/aws4_request", moved))
    assert texts("s3://bucket/set") == ["1", "2", "3", "4"]


def test_a_profile_gives_keys_and_an_endpoint(server, tmp_path, monkeypatch):
    (tmp_path / ".aws").mkdir()
    (tmp_path / ".aws/config").write_text(f"[profile work]\r\nendpoint_url = {server.url}\r\n")
    (tmp_path / ".aws/credentials").write_text(
        "[default]\naws_access_key_id=other\naws_secret_access_key=other\n"
        f"[work]\n; a note\naws_access_key_id = own-key \naws_secret_access_key = {SECRET}"
    )
    monkeypatch.setenv("AWS_PROFILE", "work")
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    server.rule = bucket(FILES, needs("Credential=own-key/"))
    assert texts("s3://bucket/top.txt") == ["5"]


def test_the_vendors_command_runs_once_for_a_nodes_ranks(server, no_credentials, tmp_path):
    keys = {"AccessKeyId": "role", "SecretAccessKey": SECRET, "SessionToken": SECRET}
    write_tool(no_credentials / "aws", f"echo >>{tmp_path}/runs; echo '{json.dumps(keys)}'")
    server.rule = bucket(FILES, needs(f"x-amz-security-token: {SECRET}"))
    with ThreadPoolExecutor(4) as pool:
        loaders = list(
            pool.map(lambda at: ringfeed.Loader("s3://bucket/set", rank=at, world_size=4), range(4))
        )
    for rank, loader in enumerate(loaders):
        with loader:
            assert [it["text"] for it in loader] == [[str(rank + 1)]]
    assert (tmp_path / "runs").read_text() == "\n"


def test_expired_credentials_are_renewed(server, tmp_path):
    def issue(token):
        keys = {"AccessKeyId": "role", "SecretAccessKey": SECRET, "SessionToken": token}
        (tmp_path / "keys").write_text(json.dumps({**keys, "Expiration": "2999-01-01T00:00:00Z"}))
        server.rule = bucket(FILES, needs(token, error_reply(400, "ExpiredToken")))

    (tmp_path / ".aws").mkdir()
    (tmp_path / ".aws/config").write_text(f"[default]\ncredential_process = cat {tmp_path}/keys")
    issue("first-token")
    with ringfeed.Loader("s3://bucket/set", 4, cache_dir=tmp_path / "cache") as loader:
        for path in (tmp_path / "cache").glob("*.range"):
            path.unlink()
        issue("second-token")
        assert [it["text"] for it in loader] == [["1", "2", "3", "4"]]
    assert b"second-token" in server.requests[-1].head


def test_a_command_that_hangs_delays_nothing_and_ends_with_the_loader(server, tmp_path, gate):
    """The keys have expired by their date, so it is run again after a second."""
    keys = {"AccessKeyId": "a", "SecretAccessKey": SECRET, "Expiration": "2000-01-01T00:00:00Z"}
    script = f"if mkdir {tmp_path}/ran; then echo '{json.dumps(keys)}'; else cat {gate}; fi"
    (tmp_path / ".aws").mkdir()
    (tmp_path / ".aws/config").write_text(f"[default]\ncredential_process = {script}")
    server.rule = bucket({"a.txt": (b"x" * 999 + b"\n") * 20_000}, needs("Credential=a/"))
    server.delay = 0.02
    with ringfeed.Loader("s3://bucket/a.txt", 100, cache_size="4M", format="lines") as loader:
        while not (commands := processes_named("cat")):
            assert sum(1 for _ in loader) == 200
        assert sum(1 for _ in loader) == 200
        assert processes_named("cat") == commands
        with ending(*commands):
            loader.close()


def test_a_new_fetcher_waits_out_a_failing_command(server, tmp_path):
    keys = json.dumps({"AccessKeyId": "a", "SecretAccessKey": SECRET})
    script = f"echo >>{tmp_path}/runs; [ $(wc -l <{tmp_path}/runs) != 2 ] && echo '{keys}'"
    (tmp_path / ".aws").mkdir()
    (tmp_path / ".aws/config").write_text(f"[default]\ncredential_process = {script}")
    server.rule = bucket({"a.txt": (b"x" * 999 + b"\n") * 20_000}, needs("Credential=a/"))
    with ringfeed.Loader("s3://bucket/a.txt", 100, cache_size="4M", format="lines") as loader:
        os.kill(*processes_named("ringfeed-fetch"), signal.SIGKILL)
        assert sum(1 for _ in loader) == 200
    assert (tmp_path / "runs").read_text() == "\n" * 3


def test_a_command_that_never_worked_is_an_error_at_once(server, tmp_path):
    (tmp_path / ".aws").mkdir()
    (tmp_path / ".aws/config").write_text("[default]\ncredential_process = false")
    with pytest.raises(PermissionError, match="credential_process.*run it yourself"):
        texts("s3://bucket/top.txt", stall_timeout=1000)


@pytest.mark.parametrize("source", ["variable", "gcloud"])
def test_googles_token(server, no_credentials, monkeypatch, source):
    server.rule = bucket(FILES, needs(f"Bearer {SECRET}\r\n"))
    with pytest.raises(PermissionError, match="gcloud auth"):
        texts("gs://bucket/set")
    if source == "variable":
        monkeypatch.setenv("GOOGLE_OAUTH_ACCESS_TOKEN", SECRET)
    else:
        write_tool(no_credentials / "gcloud", f"echo {SECRET}")
    assert texts("gs://bucket/set") == ["1", "2", "3", "4"]


def hub(files, url, storage):
    """The Hub's tree and resolve calls, for refs/pr/1. Files are elsewhere, as in LFS."""
    repo, revision = "datasets/owner/name", "refs%2Fpr%2F1"

    def rule(request):
        if request.headers.get("authorization") != f"Bearer {SECRET}":
            return Reply(401, headers={"X-Error-Code": "GatedRepo"})
        if request.target.partition("?")[0] == f"/api/{repo}/tree/{revision}/set":
            page = int(request.query.get("cursor", 0))
            path = sorted(files)[page]
            lfs = {"oid": etag_of(files[path]), "size": len(files[path])}
            entry = {"type": "file", "path": path, "oid": "0", "size": lfs["size"], "lfs": lfs}
            link = f'<{url}/api/{repo}/tree/{revision}/set?cursor={page + 1}>; rel="next"'
            return Reply(200, json.dumps([entry]).encode(), {"Link": link} if page < 2 else {})
        path = request.path.removeprefix(f"/{repo}/resolve/refs/pr/1/")
        if path not in files:
            return Reply(404, headers={"X-Error-Code": "EntryNotFound"})
        location = f"{storage}/bucket/{quote(path)}?Signature=signed"
        return Reply(302, b"", {"Location": location, "X-Linked-ETag": f'"{etag_of(files[path])}"'})

    return rule


def test_the_hub(server, tmp_path, monkeypatch):
    files = {**FILES, "set/b.txt": (b"3" * 999 + b"\n") * 8000}
    url = "hf://datasets/owner/name@refs%2Fpr%2F1/set"
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    with Proxy(rule=bucket(files)) as storage:
        server.rule = hub(files, server.url, storage.url)
        with pytest.raises(PermissionError, match="gated"):
            texts(url)
        (tmp_path / "token").write_text(f"{SECRET}\n")
        assert texts(url) == ["1", "2", *["3" * 999] * 8000, "4"]
    assert not any(SECRET.encode() in it.head for it in storage.requests)


def test_no_secret_follows_a_redirect_to_another_host(server, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", SECRET)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    monkeypatch.setenv("AWS_SESSION_TOKEN", SECRET)
    monkeypatch.setenv("GOOGLE_OAUTH_ACCESS_TOKEN", SECRET)
    web = server.url.replace("//", f"//user:{SECRET}@") + f"/bucket/top.txt?token={SECRET}"
    with Proxy(rule=bucket(FILES)) as other:
        server.rule = lambda it: Reply(307, headers={"Location": other.url + it.path})
        for url in ("s3://bucket/top.txt", "gs://bucket/top.txt", web):
            assert texts(url) == ["5"]
    assert all("authorization" in it.headers for it in server.requests)
    assert not any("authorization" in it.headers for it in other.requests)
    assert not any(SECRET.encode() in it.head for it in other.requests)


@pytest.mark.parametrize(
    ("location", "words"), [("/a.txt", "circles"), ("ftp://127.0.0.1/a", "web")]
)
def test_a_bad_redirect(server, location, words):
    server.rule = lambda request: Reply(302, headers={"Location": location})
    with pytest.raises(OSError, match=words):
        texts(f"{server.url}/a.txt")


def test_no_secret_is_shown_or_stored(server, tmp_path, own_cache, caplog, capfd):
    url = server.url.replace("//", f"//user:{SECRET}@") + f"/bucket/top.txt?Signature={SECRET}"
    login = base64.b64encode(f"user:{SECRET}".encode()).decode()
    server.rule = bucket(FILES, lambda it: needs(login)(it) or needs(f"?Signature={SECRET} ")(it))
    caplog.set_level(logging.DEBUG, "ringfeed")
    reports = {"trace": tmp_path / "trace.json", "metrics": tmp_path / "a.prom"}
    with ringfeed.Loader(url, fields=["text", "__path__"], **reports) as loader:
        shown = [*loader, loader, loader.dataset, loader.state_dict(), loader.stats()]
        shown += [Path(f"/proc/{it}/cmdline").read_bytes() for it in processes_named("")]
        shown.append(command("top", os.getpid(), "--once"))
    assert shown[0]["text"] == ["5"]
    shown.append(ringfeed.prepare(lambda rows: rows, url, tmp_path / "prepared"))
    command("index", url, "-o", tmp_path / "a.index")
    for words in (
        ["info"],
        ["doctor"],
        ["verify"],
        ["bench", "--seconds=0.1"],
        ["tune", "--seconds=1"],
    ):
        done = subprocess.run([COMMAND, *words, "-v", url], capture_output=True)
        assert done.returncode == 0, done.stderr
        shown += [done.stdout, done.stderr]
    server.rule = lambda request: error_reply(403, "AccessDenied", request.target)
    for source in (url, f"{url}&a={{1..", f"name={url}"):
        with pytest.raises((OSError, ValueError)) as caught:
            texts(source)
        shown.append(caught.value)
    shown += [caplog.text, capfd.readouterr()]
    stored = [it for folder in (tmp_path, own_cache) for it in folder.rglob("*") if it.is_file()]
    for each in [*shown, *(it.read_bytes() for it in stored)]:
        assert SECRET not in repr(each)


def test_certificates_are_checked(tmp_path, monkeypatch):
    for name in ("CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"):
        monkeypatch.delenv(name, raising=False)
    tls, certificate = make_tls(tmp_path)
    with Proxy(rule=bucket(FILES), tls=tls) as secure, Proxy(rule=bucket(FILES)) as plain:
        url = f"{secure.url}/bucket/top.txt"
        with pytest.raises(OSError, match="certificate"):
            texts(url)
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert texts(url) == ["5"]
        secure.rule = lambda it: Reply(302, headers={"Location": plain.url + it.path})
        with pytest.raises(OSError, match="https"):
            texts(url)
        assert not plain.requests
    with Proxy(rule=bucket(FILES), tls=make_tls(tmp_path, "DNS:other.invalid")[0]) as other:
        with pytest.raises(OSError, match="certificate"):
            texts(f"{other.url}/bucket/top.txt")
        assert not other.requests


def test_a_server_without_ranges_serves_only_small_files(server):
    server.rule = lambda request: Reply(200, b"1\n2\n")
    assert texts(f"{server.url}/a.txt") == ["1", "2"]
    server.rule = lambda request: Reply(200, b"3\n4\n")
    assert texts(f"{server.url}/a.txt") == ["3", "4"]
    large = Reply(200, (b"x" * 1023 + b"\n") * (20 * MIB // 1024))
    server.rule = lambda request: large
    with pytest.raises(OSError, match="download it first"):
        texts(f"{server.url}/a.txt")


def test_a_gateways_page_is_never_taken_for_data(server):
    page = b"1e\r\n<p>Down for maintenance</p>..\n\r\n0\r\n\r\n"
    faults = [Reply(200, page, {"Transfer-Encoding": "chunked"}), Reply(200, b"Down\n")]
    server.rule = bucket(FILES, lambda it: faults and not it.is_listing and faults.pop())
    assert texts("s3://bucket/set/a b+c.txt") == ["1", "2"]
    assert not faults


def test_a_redirect_is_asked_for_again_when_its_target_fails(server):
    files = {"a.txt": (b"x" * 999 + b"\n") * 8000}
    with Proxy(rule=bucket(files)) as first, Proxy(rule=bucket(files)) as second:
        first.rule = bucket(files, lambda it: len(first.requests) > 3 and Reply(503))
        server.rule = lambda it: Reply(
            302, headers={"Location": (second if len(first.requests) > 3 else first).url + it.path}
        )
        assert len(texts(f"{server.url}/bucket/a.txt", stall_timeout=20)) == 8000


def test_any_refusal_of_an_index_means_that_there_is_none(server):
    files = {"a.tar": (STORED / "photos.tar").read_bytes()}
    server.rule = bucket(files, lambda it: not it.path.endswith(".tar") and Reply(400))
    assert len(ringfeed.Dataset(f"{server.url}/bucket/a.tar")) == 3


def test_an_object_with_no_version_outlasts_its_server(server):
    server.rule = lambda request: Reply(200, b"1\n" * 500)
    with ringfeed.Loader(f"{server.url}/a.txt", format="lines", prefetch=2) as loader:
        batches = iter(loader)
        next(batches)
        # A worker that has only just been forked has that name too, but comes after its parent.
        os.kill(processes_named("ringfeed-server")[0], signal.SIGKILL)
        assert sum(1 for _ in batches) == 499
        assert loader.stats()["server_restarts"] == 1


@pytest.mark.parametrize(
    "url", [f"s3://key:{SECRET}/a@bucket/top.txt", f"http://user:{SECRET * 900}@127.0.0.1/a"]
)
def test_a_url_that_is_refused_shows_no_secret(server, url):
    with pytest.raises((OSError, ValueError), match=r"in the environment|too long") as caught:
        texts(url)
    assert SECRET not in str(caught.value)


def test_the_web_cannot_be_listed(server):
    with pytest.raises((OSError, ValueError), match="braces"):
        texts(f"{server.url}/bucket/set/*.txt")
    assert texts(f"{server.url}/bucket/{{top,set/b}}.txt") == ["5", "3"]
