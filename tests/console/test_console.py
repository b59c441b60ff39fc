"""The console in headless Chromium. Needs the binaries in $TAO_BIN, and saves what it sees."""

import json
import os
import re
import shutil
import socket
import sqlite3
import subprocess
import time
import urllib.request
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

BIN = Path(os.environ.get("TAO_BIN", "target/debug")).resolve()
SHOTS = BIN.parent / "screenshots"
SAMPLE = Path(__file__).parents[2] / "crates/tao-cli/src/sample.toml"
LARGEST = str(2**64 - 1)
MARKUP = "<img src=x onerror=alert(1)><b>&amp;</b>"
expect.set_options(timeout=60_000)


class Cluster:
    """A leader and two followers on two databases, with keys."""

    def __init__(self, folder, stack):
        self.folder, self.stack = folder, stack
        with ExitStack() as held:
            sockets = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in "123456"]
            names = [f"127.0.0.1:{each.getsockname()[1]}" for each in sockets]
        self.grpc, self.admin = names[:3], [f"http://{name}/" for name in names[3:]]
        (folder / "keys").write_text("read r-key\nadmin w-key\npeer p-key\n")
        (folder / "cluster.toml").write_text(f"""
            regions.east.leaders = ["{self.grpc[0]}"]
            tiers.web = {{ region = "east", followers = {json.dumps(self.grpc[1:])} }}
            databases.a = {{ region = "east", url = "sqlite://a.db", shards = "0-511" }}
            databases.b = {{ region = "east", url = "sqlite://b.db", shards = "512-1023" }}
        """)
        self.env = {"TAO_DB": "sqlite://a.db", "TAO_ADDR": self.grpc[1], "TAO_KEY": "w-key"}
        self.env |= {"TAO_KEYS_FILE": "keys", "TAO_PEER_TIMEOUT": "1m", "TAO_MAX_WAIT": "1m"}
        self.tao("cluster", "apply", "cluster.toml")
        self.servers = [self.serve(0, "tao-leader", f"--schema={SAMPLE.resolve()}")]
        self.servers += [self.serve(n, "tao-follower", f"--leader={names[0]}") for n in (1, 2)]
        self.tao("sample")

    def spawn(self, binary, *args):
        process = subprocess.Popen([BIN / binary, *args], cwd=self.folder, env=self.env)
        self.stack.callback(process.wait)
        self.stack.callback(process.kill)
        return process

    def serve(self, n, binary, flag):
        admin = self.admin[n].split("/")[2]
        process = self.spawn(binary, f"--listen={self.grpc[n]}", f"--admin={admin}", flag)
        for _ in range(600):
            try:
                urllib.request.urlopen(f"{self.admin[n]}readyz", timeout=60).close()
                return process
            except OSError:
                time.sleep(0.1)
        raise TimeoutError(binary)

    def tao(self, *args):
        subprocess.run([BIN / "tao", *args], cwd=self.folder, env=self.env, check=True)


@pytest.fixture
def cluster(tmp_path):
    with ExitStack() as stack:
        yield Cluster(tmp_path, stack)


@pytest.fixture
def page(cluster):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, faults = browser.new_page(viewport={"width": 1320, "height": 900}), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog))
        page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda it: it.url.startswith(tuple(cluster.admin)) or faults.append(it))
        yield page
        assert faults == []


def log_in(page, key):
    page.get_by_label("Key").fill(key)
    page.keyboard.press("Enter")


def open_id(page, text):
    page.get_by_label("Object id").fill(text)
    page.keyboard.press("Enter")


def test_nothing_shows_without_a_key_that_may_read(cluster, page):
    page.goto(cluster.admin[1])
    for key, cause in [("wrong", "not in this server's"), ("p-key", "not peer"), ("é", "ASCII")]:
        log_in(page, key)
        expect(page.locator("#refusal")).to_contain_text(cause)
        expect(page.locator("#panels")).to_be_hidden()
    page.screenshot(path=SHOTS / "locked.png")
    log_in(page, "r-key")
    expect(page.locator("#health")).to_have_text("healthy")
    (cluster.folder / "keys").write_text("peer p-key\n")
    expect(page.locator("#login")).to_be_visible()
    expect(page.locator("#panels")).to_be_hidden()


def test_the_picture_the_charts_and_the_hot_keys_follow_the_cluster(cluster, page):
    page.goto(cluster.admin[1])
    log_in(page, "r-key")
    expect(page.locator("[data-health=good]")).to_have_count(5)
    expect(page.locator("#topology")).to_contain_text("follower in web · lag")
    load = cluster.spawn("tao", "bench", "--nodes=200", "--duration=1m", "--in-flight=64")
    expect(page.locator("#traffic")).to_contain_text(re.compile(r"bench_link [1-9]"))
    expect(page.locator("#hit-rate")).to_contain_text(re.compile(r"bench_link (9\d|100)"))
    expect(page.locator("#memory")).to_contain_text(re.compile(r"objects [\d.]+ KiB"))
    page.locator("#hot-keys button").first.dispatch_event("click")
    expect(page.locator("#details")).to_contain_text(re.compile(r"\d{16}"))
    page.screenshot(path=SHOTS / "busy.png", full_page=True)

    load.kill()
    cluster.servers[2].kill()
    expect(page.locator("#health")).to_have_text("1 down")
    expect(page.locator("[data-health=bad]")).to_contain_text(cluster.grpc[2])
    page.emulate_media(color_scheme="dark")
    page.screenshot(path=SHOTS / "down.png", full_page=True)
    cluster.servers[1].kill()
    expect(page.locator("#health")).to_contain_text("no news")


def test_a_database_that_takes_no_writes_shows_and_so_does_its_recovery(cluster, page):
    page.goto(cluster.admin[1])
    log_in(page, "r-key")
    expect(page.locator("#health")).to_have_text("healthy")
    with closing(sqlite3.connect(cluster.folder / "b.db", timeout=60)) as dba:
        dba.execute("BEGIN IMMEDIATE")
        expect(page.locator("[data-health=bad]")).to_contain_text("takes no writes")
        expect(page.locator("#health")).not_to_have_text("healthy")
    expect(page.locator("#health")).to_have_text("healthy")


def test_the_explorer_walks_with_exact_ids_and_users_text_as_text(cluster, page):
    cluster.tao(
        "obj", "add", "bench_node", "--id", LARGEST, f"name={MARKUP}", "<i>:int=-9007199254740993"
    )
    for id2 in [1, *range(2**53 + 1, 2**53 + 10)]:
        cluster.tao("assoc", "add", LARGEST, "friend", str(id2), f"--time={2**63 - 1}")
    page.goto(f"{cluster.admin[1]}#1")
    log_in(page, "r-key")
    details = page.locator("#details")
    expect(details).to_contain_text("otter")
    page.locator(f"[data-id='{LARGEST}'] circle").click()
    for text in [
        f"bench_node {LARGEST}",
        MARKUP,
        "<i>-9007199254740993",
        "friend (10)",
        str(2**63 - 1),
    ]:
        expect(details).to_contain_text(text)
    expect(page.locator("main img, main b, main i")).to_have_count(0)
    expect(page.locator(".node")).to_have_count(8)
    page.get_by_role("button", name="more").click()
    expect(page.locator(".node")).to_have_count(10)
    page.screenshot(path=SHOTS / "explorer.png", full_page=True)
    page.locator(f"[data-id='{2**53 + 1}']").press("Enter")
    expect(details).to_contain_text(f"No object has the id {2**53 + 1}")
    page.go_back()
    expect(details).to_contain_text(MARKUP)

    open_id(page, "1.23E+18")
    expect(page.locator("#problem")).to_contain_text("is no id")
    page.set_viewport_size({"width": 420, "height": 800})
    open_id(page, " 101 ")
    expect(details).to_contain_text("liked_by (3)")
    assert page.locator("html").evaluate("it => it.scrollWidth") == 420
    page.goto(f"{cluster.admin[0]}#1")
    log_in(page, "r-key")
    expect(page.locator("#problem")).to_contain_text("open a follower's console")


def test_labels_dates_and_a_stopped_job_show(cluster, page):
    event = "[objects.event]\nlabel = 'b'\nfields = { a = 'string', b = 'string', at = 'time' }"
    (cluster.folder / "next.toml").write_text(f"{SAMPLE.read_text()}\n{event}")
    cluster.tao("schema", "apply", "next.toml")
    cluster.tao("obj", "add", "event", "--id=900", "a=x", "b=Regatta", "at=2026-03-01")
    page.goto(f"{cluster.admin[1]}#900")
    log_in(page, "r-key")
    expect(page.locator("#trail")).to_contain_text("Regatta")
    expect(page.locator("#details")).to_contain_text("2026-03-01T00:00:00Z")
    expect(page.locator("#jobs")).to_contain_text("No job is running")

    keep = "CREATE TRIGGER keep BEFORE DELETE ON tao_assocs BEGIN SELECT RAISE(ABORT, 'kept'); END"
    with closing(sqlite3.connect(cluster.folder / "a.db", timeout=60)) as dba:
        dba.execute(keep)
        cluster.tao("obj", "delete", "1", "--purge")
        expect(page.locator("#jobs")).to_contain_text(re.compile(r"purge.*associations.*kept"))
        dba.execute("DROP TRIGGER keep")
    expect(page.locator("#jobs")).to_contain_text("No job is running")
