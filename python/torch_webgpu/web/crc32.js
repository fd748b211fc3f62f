// zlib's CRC-32, eight bytes at a time, so that it keeps up with a download.

const TABLE = new Int32Array(8 * 256);
for (let entry = 0; entry < TABLE.length; entry++) {
  let crc = entry < 256 ? entry : TABLE[entry - 256];
  for (let bit = 0; bit < 8; bit++) crc = (crc >>> 1) ^ (crc & 1 ? 0xedb88320 : 0);
  TABLE[entry] = crc;
}

function spread(word, row) {
  return TABLE[row + 768 + (word & 255)] ^ TABLE[row + 512 + ((word >>> 8) & 255)]
    ^ TABLE[row + 256 + ((word >>> 16) & 255)] ^ TABLE[row + (word >>> 24)];
}

// Continues from the checksum of the bytes before.
export function crc32(bytes, before = 0) {
  const view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
  let crc = ~before;
  let at = 0;
  for (; at + 8 <= bytes.length; at += 8) {
    crc = spread(crc ^ view.getInt32(at, true), 1024) ^ spread(view.getInt32(at + 4, true), 0);
  }
  for (; at < bytes.length; at++) crc = (crc >>> 8) ^ TABLE[(crc ^ bytes[at]) & 255];
  return ~crc >>> 0;
}
