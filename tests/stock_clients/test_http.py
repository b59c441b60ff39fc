"""JSON over HTTP: curl, buf curl, Connect's Python client and Chromium."""

import json
import re
import shutil
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from connectrpc.client import ConnectClientSync
from connectrpc.code import Code
from connectrpc.compat import google_protobuf_binary_codec, google_protobuf_json_codec
from connectrpc.errors import ConnectError
from connectrpc.method import IdempotencyLevel, MethodInfo, StreamType
from playwright.sync_api import sync_playwright
from tao.v1.export_pb2 import ExportRequest, ExportResponse
from tao.v1.tao_pb2 import ObjGetRequest, ObjGetResponse

ROOT = Path(__file__).parents[2]
LARGEST = str(2**64 - 1)


def blocks(language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / "docs/http.md").read_text(), re.DOTALL)


def run(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def test_the_manuals_curl_commands_print_what_it_shows(start):
    script = blocks("sh")[0].replace("127.0.0.1:7070", start("tao", "dev").address)
    read, written = re.findall(r"\{.*?\}(?=\{|$)", run("bash", "-ec", script).stdout)
    assert json.loads(read) == json.loads(blocks("json")[0])
    assert json.loads(written)["created"]


@pytest.mark.parametrize("flag", [f"--schema={ROOT}/proto", "--http2-prior-knowledge"])
def test_buf_curl_over_http_1_and_by_reflection_over_http_2(start, flag):
    url = f"http://{start('tao', 'dev').address}/tao.v1."
    found = run("buf", "curl", flag, "-d", '{"id": 1}', url + "TaoService/ObjGet")
    assert json.loads(found.stdout)["object"]["fields"]["name"] == {"stringValue": "otter"}
    missing = run("buf", "curl", flag, "-d", f'{{"id": {LARGEST}}}', url + "TaoService/ObjGet")
    error = json.loads(missing.stderr)
    assert (error["code"], error["details"][0]["debug"]["reason"]) == ("not_found", "NO_OBJECT")
    assert "otter" in run("buf", "curl", flag, "-d", "{}", url + "ExportService/Export").stdout


def test_buf_curl_keeps_a_pipeline(start):
    url = f"http://{start('tao', 'dev').address}/tao.v1.TaoService/Pipeline"
    messages = "".join(f'{{"operations": [{{"tag": {n}, "obj_get": {{"id": 1}}}}]}}' for n in "12")
    output = run("buf", "curl", "--http2-prior-knowledge", "-d", messages, url).stdout
    assert sorted(re.findall(r'"tag": "(\d)"', output)) == ["1", "2"] and output.count("otter") == 2


@pytest.mark.parametrize("codec", [google_protobuf_json_codec, google_protobuf_binary_codec])
def test_connects_python_client(start, codec):
    def method(service, name, request, response, stream_type):
        return MethodInfo(
            name=name,
            service_name=f"tao.v1.{service}",
            input=request,
            output=response,
            idempotency_level=IdempotencyLevel.UNKNOWN,
            stream_type=stream_type,
        )

    # It sends gzip by default.
    address = start("tao", "dev").address
    client = ConnectClientSync(f"http://{address}", codec=codec(), timeout_ms=60_000)
    get = method("TaoService", "ObjGet", ObjGetRequest, ObjGetResponse, StreamType.UNARY)
    found = client.execute_unary(request=ObjGetRequest(id=1), method=get)
    assert found.object.fields["name"].string_value == "otter"
    with pytest.raises(ConnectError, match=LARGEST) as missing:
        client.execute_unary(request=ObjGetRequest(id=int(LARGEST)), method=get)
    assert missing.value.code == Code.NOT_FOUND

    export = method(
        "ExportService", "Export", ExportRequest, ExportResponse, StreamType.SERVER_STREAM
    )
    pages = client.execute_server_stream(request=ExportRequest(), method=export)
    assert 1 in [each.id for page in pages for each in page.objects]
    with pytest.raises(ConnectError, match="not a known type"):
        list(client.execute_server_stream(request=ExportRequest(otypes=["no"]), method=export))


@pytest.fixture
def site(tmp_path):
    """The port of a web server with some page on it."""
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield server.server_port
        server.shutdown()


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        # The name leads to loopback, as it would after DNS rebinding.
        flags = ["--host-resolver-rules=MAP other.test 127.0.0.1", "--no-proxy-server"]
        yield playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=flags
        ).new_page()


def call(page, address, method, request):
    """Calls through the manual's function, and returns the reply or the error's message."""
    function = blocks("js")[0].replace("127.0.0.1:7070", address)
    script = f"(it) => {{ {function}; return tao(...it).catch((error) => error.message) }}"
    return page.evaluate(script, [method, request])


def test_only_a_named_origin_can_call_from_chromium(start, site, page):
    address = start("tao", "dev", f"--cors-origin=http://localhost:{site}/").address
    page.goto(f"http://localhost:{site}/")
    assert call(page, address, "ObjAdd", {"otype": "user", "id": LARGEST})["id"] == LARGEST
    assert call(page, address, "ObjGet", {"id": "77"}) == "there is no object with id 77"

    page.goto(f"http://127.0.0.1:{site}/")
    assert call(page, address, "ObjDelete", {"id": LARGEST}) == "Failed to fetch"
    # A page can send this without asking first, although it cannot read the reply.
    unasked = {"method": "POST", "mode": "no-cors", "body": json.dumps({"id": LARGEST})}
    url = f"http://{address}/tao.v1.TaoService/ObjDelete"
    assert page.evaluate("(it) => fetch(...it).then((r) => r.type)", [url, unasked]) == "opaque"

    rebound = address.replace("127.0.0.1", "other.test")
    assert page.goto(f"http://{rebound}/").status == 403
    assert "may not call" in call(page, rebound, "ObjDelete", {"id": LARGEST})

    page.goto(f"http://localhost:{site}/")
    assert call(page, address, "ObjGet", {"id": LARGEST})["object"]["id"] == LARGEST
