"""The player keeps shards in the browser's storage, and copes with a bad host or full storage."""

import json
import secrets

import golden
import pytest
from damage import INDEX_DAMAGES, SHARD_DAMAGES, with_document
from outcomes import assert_matches

from support.chromium import assert_failure


class Sharded:
    def __init__(self, chromium, site):
        self.chromium, self.folder = chromium, site / secrets.token_hex(4)
        self.index, self.paths = golden.in_shards(self.folder)
        self.url = f"/{self.folder.name}/model.json"
        self.bytes = golden.PATH.stat().st_size

    def visit(self, **options):
        """Loads it, and returns the shards that the host was asked for."""
        self.chromium.host.requests.clear()
        self.chromium.load(self.url[1:], **options)
        self.download = self.chromium.evaluate("model.download")
        return sorted(name for name, _ in self.chromium.host.requests if name.endswith(".bin"))

    def check(self):
        assert_matches(self.chromium.run(golden.CALLS[0]), golden.expected()[0], "golden")

    def failure(self):
        return self.chromium.evaluate("(url) => failure(player.load(url))", self.url)

    def stored(self):
        script = """async (url) =>
          (await (await caches.open(`torch-webgpu:${origin}${url}`)).keys()).length"""
        return self.chromium.evaluate(script, self.url)

    def names(self):
        return sorted(path.name for path in self.paths)


@pytest.fixture
def model(chromium, site):
    # The pauses before a retry need not be sat out.
    chromium.evaluate("""() => {
      const wait = window.realTimeout = setTimeout;
      window.setTimeout = (then, ms) => wait(then, ms > 1000 ? ms : 0);
    }""")
    yield Sharded(chromium, site)
    chromium.evaluate("() => { window.setTimeout = realTimeout; }")


def test_a_second_visit_downloads_no_weights(model):
    assert model.visit() == model.names()
    assert model.download == {"bytes": model.bytes, "isStored": True}
    assert model.visit() == []
    assert model.download == {"bytes": 0, "isStored": True}
    model.check()
    model.chromium.evaluate("(url) => player.clearStorage(url)", model.url)
    assert model.visit() == model.names()


def test_progress_rises_to_the_whole(model):
    script = """async (url) => {
      const seen = [];
      (await player.load(url, {onProgress: (each) => seen.push(each)})).dispose();
      return seen;
    }"""
    for _ in "downloaded", "stored":
        seen = model.chromium.evaluate(script, model.url)
        assert seen == sorted(seen, key=lambda each: each["loaded"]) and len(seen) >= 8
        assert seen[-1] == {"loaded": model.bytes, "total": model.bytes}


def test_a_changed_model_takes_the_place_of_the_old(model):
    def rename(manifest):
        manifest["outputs"][0]["name"] = "renamed"

    model.visit()
    changed = with_document("manifest", rename)(golden.PATH.read_bytes())
    _, model.paths = golden.in_shards(model.folder, changed)
    assert model.visit() == model.names()
    assert model.chromium.evaluate("model.outputs[0].name") == "renamed"
    assert model.stored() == len(model.paths)


@pytest.mark.parametrize("faults", [["break", "no ranges"], ["busy", "busy"]])
def test_a_failed_request_is_made_again(model, faults):
    name = model.paths[2].name
    model.chromium.host.faults[name] = list(faults)
    assert model.visit().count(name) >= len(faults)
    model.check()


def test_a_download_that_keeps_breaking_off_goes_on_where_it_was(model):
    # A browser may drop the last bytes of a real connection that breaks, so the page breaks them.
    script = """async (url) => {
      const real = fetch;
      window.fetch = async (...all) => {
        const response = await real(...all);
        const bytes = new Uint8Array(await response.clone().arrayBuffer());
        if (!all[0].endsWith(".bin") || bytes.length <= 400) return response;
        const start = (stream) => stream.enqueue(bytes.slice(0, 400));
        return new Response(new ReadableStream({start, pull: (s) => s.error(new Error("reset"))}), response);
      };
      return (window.model = await player.load(url).finally(() => { window.fetch = real; })).download;
    }"""  # noqa: E501
    assert model.chromium.evaluate(script, model.url)["bytes"] == model.bytes
    ranges = [each for name, each in model.chromium.host.requests if name == model.paths[0].name]
    assert ranges[-5:] == [f"bytes={start}-" for start in range(400, 2001, 400)]
    model.check()


@pytest.mark.sweep(2)
@pytest.mark.parametrize("name", SHARD_DAMAGES)
def test_a_bad_shard_is_named_and_a_retry_recovers(model, name):
    damage, code, cause = SHARD_DAMAGES[name]
    damage(model.paths[4], model.paths[5])
    assert_failure(model.failure(), code, f"{model.paths[4].name} {cause}")
    golden.in_shards(model.folder)
    fetched = model.visit()
    assert model.paths[4].name in fetched
    assert not {path.name for path in model.paths[:4]} & set(fetched)
    model.check()


@pytest.mark.parametrize("name", INDEX_DAMAGES)
def test_a_bad_index_is_refused(model, name):
    damage, code, cause = INDEX_DAMAGES[name]
    model.index.write_text(damage(json.loads(model.index.read_text())))
    assert_failure(model.failure(), code, cause)


def test_a_damaged_copy_in_storage_is_downloaded_again(model):
    model.visit()
    script = """async (url) => {
      const cache = await caches.open(`torch-webgpu:${origin}${url}`);
      const [first, second] = await cache.keys();
      await cache.put(first, await cache.match(second));
      await cache.put(second, new Response("cut"));
    }"""
    model.chromium.evaluate(script, model.url)
    assert len(model.visit()) == 2 and model.visit() == []
    model.check()


def test_full_storage_keeps_what_fits(model):
    with model.chromium.new_profile():
        page = model.chromium.page
        quota = {"origin": model.chromium.url, "quotaSize": model.bytes // 2}
        page.context.new_cdp_session(page).send("Storage.overrideQuotaForOrigin", quota)
        model.visit()
        assert not model.download["isStored"] and 0 < model.stored() < len(model.paths)
        model.check()


def test_a_page_that_is_denied_storage_still_loads(model):
    script = """async (url) => {
      const own = Object.getOwnPropertyDescriptor(window, "caches");
      const get = () => { throw new DOMException("denied", "SecurityError"); };
      Object.defineProperty(window, "caches", {get, configurable: true});
      try {
        await player.clearStorage();
        return (window.model = await player.load(url)).download;
      } finally {
        Object.defineProperty(window, "caches", own);
      }
    }"""
    assert model.chromium.evaluate(script, model.url) == {"bytes": model.bytes, "isStored": False}
    model.check()


def test_storage_can_be_left_alone(model):
    model.visit(storage=False)
    assert not model.download["isStored"] and model.stored() == 0


@pytest.mark.parametrize(
    ("name", "answers", "code"),
    [
        ("model.json", False, "fetch"),
        ("model.json", True, "truncated"),
        (".bin", True, "truncated"),
    ],
)
def test_a_stalled_download_ends(model, name, answers, code):
    script = """async ([url, name, answers]) => {
      const [real, quick] = [fetch, setTimeout];
      let stalls = 0;
      const stall = () => new Promise(() => { stalls++; });
      window.fetch = async (...all) => {
        if (!all[0].endsWith(name)) return real(...all);
        return answers ? new Response(new ReadableStream({pull: stall})) : stall();
      };
      // Once a request has stalled, its time is up at once.
      window.setTimeout = (then, ms) => (ms > 1000 ? quick(() => stalls > 0 && then(), 20) : quick(then, ms));
      return failure(player.load(url, {storage: false})).finally(() => { window.fetch = real; });
    }"""  # noqa: E501
    failure = model.chromium.evaluate(script, [model.url, name, answers])
    assert_failure(failure, code, "the server stopped sending")


def test_a_load_can_be_cancelled(model):
    script = """(url) => {
      const stop = new AbortController();
      return failure(player.load(url, {signal: stop.signal, onProgress: () => stop.abort()}));
    }"""
    assert model.chromium.evaluate(script, model.url)["name"] == "AbortError"


def test_an_index_needs_its_url(model):
    script = "async (url) => failure(player.load(await (await fetch(url)).blob()))"
    assert_failure(model.chromium.evaluate(script, model.url), "input", "index of shards")
