"""Ways in which a file goes bad, each with the cause that every loader must name."""

import gzip
import json
import zlib


def split(file):
    size = int.from_bytes(file[:8], "little")
    return json.loads(file[8 : 8 + size]), file[8 + size :]


def join(header, data):
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def document(file, name):
    header, data = split(file)
    text = data[slice(*header[f"__webgpu__.{name}"]["data_offsets"])]
    return json.loads(gzip.decompress(text) if text.startswith(b"\x1f") else text)


def with_header(change):
    def damage(file):
        header, data = split(file)
        change(header)
        return join(header, data)

    return damage


def with_document(name, change):
    """Its checksum is made to fit, so only a check of the contents can catch the change."""

    def damage(file):
        header, data = split(file)
        contents, key = document(file, name), f"__webgpu__.{name}"
        change(contents)
        text, (start, end) = json.dumps(contents).encode(), header[key]["data_offsets"]
        metadata = header.pop("__metadata__")
        for entry in header.values():
            growth = len(text) - (end - start)
            entry["data_offsets"] = [at + growth * (at >= end) for at in entry["data_offsets"]]
        header[key]["shape"] = [len(text)]
        metadata["checksums"] = json.dumps(
            json.loads(metadata["checksums"]) | {key: zlib.crc32(text)}
        )
        return join({"__metadata__": metadata, **header}, data[:start] + text + data[end:])

    return damage


def flipped(file, at):
    return file[:at] + bytes([file[at] ^ 4]) + file[at:][1:]


def _in_tensor(name):
    def damage(file):
        header, data = split(file)
        return flipped(file, len(file) - len(data) + header[name]["data_offsets"][0] + 40)

    return damage


def _last(header):
    return max(header.values(), key=lambda entry: entry.get("data_offsets", []))


def _claim_a_terabyte(header):
    last = _last(header)
    last.update(dtype="U8", shape=[2**40])
    last["data_offsets"][1] = last["data_offsets"][0] + 2**40


def _leave_a_gap(header):
    last = _last(header)
    last["data_offsets"] = [at + 8 for at in last["data_offsets"]]


def _swap_weights(manifest):
    first, *_, last = (each for each in manifest["stored"] if each["tensor"])
    first["tensor"], last["tensor"] = last["tensor"], first["tensor"]


#: The change to the decoder's file, the player's code for it, and a pattern of the message.
DAMAGES = {
    "empty": (lambda file: b"", "truncated", "truncated: it has 0 bytes"),
    "cut in the header": (lambda file: file[:100], "truncated", "truncated: it has 100 bytes"),
    "cut in a weight": (lambda file: file[:-1], "truncated", r"truncated: it has \d+ bytes"),
    "bytes at the end": (lambda file: file + b"..", "corrupted", "follow its last tensor"),
    "a web page": (lambda file: b"<!doctype html><p>Not found", "foreign", "not a torch-webgpu"),
    "other safetensors": (
        with_header(lambda header: header.pop("__metadata__")),
        "foreign",
        "not a torch-webgpu",
    ),
    "newer": (
        with_header(lambda header: header.update(__metadata__=_NEWER, unheard_of=1)),
        "version",
        "format version 4, and this .* reads versions 1 to 3",
    ),
    "huge header": (lambda file: b"\xff" * 8 + file[8:], "corrupted", "header claims"),
    "broken header": (lambda file: file[:9] + b"]" + file[10:], "corrupted", "header is not JSON"),
    "huge tensor": (with_header(_claim_a_terabyte), "truncated", r"needs 10995\d{8}"),
    "wrong shape": (
        with_header(lambda header: _last(header).update(shape=[2**40, 2**40])),
        "corrupted",
        "shape that does not match",
    ),
    "gap": (with_header(_leave_a_gap), "corrupted", "overlaps? or leaves? a gap"),
    "bit in a weight": (_in_tensor("qkv.weight"), "corrupted", 'checksum of tensor "qkv.weight"'),
    "bit in the Low IR": (_in_tensor("__webgpu__.low_ir"), "corrupted", "checksum .*low_ir"),
    "bit in the plan": (_in_tensor("__webgpu__.plan"), "corrupted", "checksum .*plan"),
    "swapped weights": (with_document("manifest", _swap_weights), "corrupted", "does not fit"),
    "no inputs": (with_document("manifest", lambda m: m.pop("inputs")), "corrupted", "malformed"),
    "lost buffer": (with_document("manifest", lambda m: m["stored"].pop()), "corrupted", "buffer"),
}
_NEWER = {"format": "torch-webgpu", "version": "4"}

#: Calls that the transformer must refuse: the shape of each input by name, and the cause.
BAD_SHAPES = {
    "rank": (
        {"ids": (5,), "padding": (1, 5)},
        r"shape \[5\], and the model takes \[batch, tokens\]",
    ),
    "too long": (
        {"ids": (1, 301), "padding": (1, 301)},
        "tokens = 301 is outside the exported range 1 to 300",
    ),
    "empty": ({"ids": (0, 5), "padding": (0, 5)}, "batch = 0 is outside the exported range 1 to 4"),
    "unequal": ({"ids": (2, 5), "padding": (2, 6)}, '"padding" .* where tokens is already 5'),
}


def _swap(path, other):
    first, second = path.read_bytes(), other.read_bytes()
    path.write_bytes(second)
    other.write_bytes(first)


def _rewritten(change):
    return lambda path, _: path.write_bytes(change(path.read_bytes()))


#: As DAMAGES, for the path of a shard and that of the next one.
SHARD_DAMAGES = {
    "cut": (_rewritten(lambda shard: shard[:-1]), "truncated", r"is truncated: it has \d+ bytes"),
    "swapped": (_swap, "corrupted", "is not the one that its index lists"),
    "longer": (_rewritten(lambda shard: shard + b" "), "corrupted", "is not the one"),
    "missing": (lambda path, _: path.unlink(), "fetch", "cannot be (read|fetched)"),
}


def _index(**fields):
    return lambda index: json.dumps(index | fields)


def _listing(change):
    return lambda index: json.dumps(index | {"shards": change(index["shards"])})


#: Likewise from the index to its new text.
INDEX_DAMAGES = {
    "cut": (lambda index: json.dumps(index)[:-9], "corrupted", "index is malformed"),
    "other JSON": (_index(format=None), "foreign", "no index of shards"),
    "newer": (_index(version=2), "version", "version 2 of the index"),
    "empty": (_index(shards=[]), "corrupted", "index is malformed"),
    "elsewhere": (
        _listing(lambda shards: [shards[0] | {"file": "../a.bin"}]),
        "corrupted",
        "its own folder",
    ),
    "last one left out": (_listing(lambda shards: shards[:-1]), "truncated", "is truncated"),
    "out of order": (
        _listing(lambda shards: [*shards[:2], shards[3], shards[2], *shards[4:]]),
        "corrupted",
        "checksum",
    ),
}
