// Tests keys against a filter that bloomgate publishes. Shared test vectors keep this in step with
// the Rust code. bloomgate.d.ts documents the exports.

/** @import { Filter, Match } from "./bloomgate.js" */

const MAGIC = "BLOOMGAT";
const FORMAT_VERSION = 1;
const HEADER_BYTES = 80;
const CHECKSUM_BYTES = 4;
const LINE_BYTES = 64;
const KIND_BLOOM = 0;
const HAS_NUMBERS = 1;
const HAS_TEXT = 2;
/** @type {Match[]} */
const MATCHES = ["exact", "case_insensitive", "loose"];
const SPREAD = 0x9e3779b97f4a7c15n;
const SEAHASH_FACTOR = 0x6eed0e9da4d94a4fn;
const DOT_OF_TURKISH_I = "\u0307";
/** @type {Record<string, string | undefined>} */
const LATIN_BASES = { æ: "ae", œ: "oe", ø: "o", đ: "d", ð: "d", ħ: "h", ł: "l", þ: "th" };

const encoder = new TextEncoder();

/** @type {typeof import("./bloomgate.js").load} */
export async function load(setName) {
  const url = new URL(`./${encodeURIComponent(setName)}.filter`, import.meta.url);
  const response = await fetch(url);
  if (!response.ok) throw new Error(`cannot load ${url}: status ${response.status}`);
  return parse(await response.arrayBuffer());
}

/** @type {typeof import("./bloomgate.js").parse} */
export function parse(bytes) {
  const file = new Uint8Array(bytes);
  const { match, hashes, flags, seeds, bits } = readFile(file);
  const lines = BigInt(bits.length / LINE_BYTES);

  /** @type {Filter["mayContain"]} */
  function mayContain(key) {
    let hash = seahash(encoder.encode(fold(key, match)), seeds);
    const line = Number((hash * lines) >> 64n) * LINE_BYTES;
    for (let round = 0; round < hashes; round++) {
      hash = BigInt.asUintN(64, hash * SPREAD);
      const bit = Number(hash >> 55n);
      if (!(bits[line + (bit >> 3)] & (1 << (bit & 7)))) return false;
    }
    return true;
  }

  return {
    match,
    mayContain,
    check: (key) => (canJudge(key, match, flags) && !mayContain(key) ? "no" : "maybe"),
  };
}

/** @type {typeof import("./bloomgate.js").fold} */
export function fold(key, match) {
  if (match === "exact") return key.normalize("NFD");
  if (match === "case_insensitive") return withoutCase(key.replace(/ +$/, "").normalize("NFD")).join("");
  return withoutCase(key.normalize("NFKD"))
    .filter((letter) => /[\p{Alphabetic}\p{N}]/u.test(letter))
    .map((letter) => LATIN_BASES[letter] ?? letter)
    .join("");
}

/**
 * Letter by letter, as lowering a whole string treats a final sigma differently.
 * @param {string} text
 */
function withoutCase(text) {
  return [...text]
    .flatMap((letter) => [...letter.toLowerCase().toUpperCase()])
    .flatMap((letter) => [...letter.toLowerCase()])
    .filter((letter) => letter !== DOT_OF_TURKISH_I);
}

/**
 * Whether a miss means anything: `007`, `7e0` and `7abc` all find 7 in some services.
 * @param {string} key
 * @param {Match} match
 * @param {number} flags
 */
function canJudge(key, match, flags) {
  // The server's Unicode may be newer than this browser's, and fold a letter that is unknown here.
  if (/\p{Cn}/u.test(key)) return false;
  if (flags & HAS_NUMBERS) {
    if (!(flags & HAS_TEXT)) {
      return /^-?\d{1,19}$/.test(key) && String(BigInt.asIntN(64, BigInt(key))) === key;
    }
    if (/^[-+._]*\p{N}/u.test(key)) return false;
  }
  return match !== "loose" || /\p{Alphabetic}/u.test(key);
}

/** @param {Uint8Array} file */
function readFile(file) {
  const damaged = (/** @type {string} */ how) => new Error(`the filter file is damaged: ${how}`);
  const view = new DataView(file.buffer, file.byteOffset, file.length);
  if (String.fromCharCode(...file.subarray(0, MAGIC.length)) !== MAGIC) {
    throw new Error("this is not a bloomgate filter file");
  }
  const version = file.length >= 12 ? view.getUint32(8, true) : 0;
  if (version > FORMAT_VERSION) {
    throw new Error(
      `the file has format version ${version}, and this module reads up to ${FORMAT_VERSION}; upgrade it`,
    );
  }
  if (file.length < HEADER_BYTES) throw damaged("it is cut short");

  const [kind, matchIndex, hashes, flags] = file.subarray(12, 16);
  const [size, noteSize] = [32, 40].map((offset) => Number(view.getBigUint64(offset, true)));
  const end = HEADER_BYTES + size + noteSize;
  if (file.length < end + CHECKSUM_BYTES) throw damaged("it is cut short");
  if (file.length > end + CHECKSUM_BYTES) throw damaged("it is longer than its header says");
  if (crc32(file.subarray(0, end)) !== view.getUint32(end, true)) {
    throw damaged("its checksum is wrong");
  }
  if (kind !== KIND_BLOOM) throw new Error("this module reads only filters of kind bloom");
  const match = MATCHES[matchIndex];
  if (!match || !hashes || !size || size % LINE_BYTES) throw damaged("its header makes no sense");

  const seeds = [0, 1, 2, 3].map(
    (index) => (view.getBigUint64(48 + 8 * index, true) & ~3n) | BigInt(index),
  );
  return { match, hashes, flags, seeds, bits: file.subarray(HEADER_BYTES, HEADER_BYTES + size) };
}

/** @param {Uint8Array} bytes */
function crc32(bytes) {
  const table = Int32Array.from({ length: 256 }, (_, entry) => {
    for (let bit = 0; bit < 8; bit++) entry = (entry >>> 1) ^ (entry & 1 ? 0xedb88320 : 0);
    return entry;
  });
  return ~bytes.reduce((sum, byte) => (sum >>> 8) ^ table[(sum ^ byte) & 0xff], ~0) >>> 0;
}

/**
 * @param {Uint8Array} bytes
 * @param {bigint[]} seeds
 */
function seahash(bytes, seeds) {
  const lanes = [...seeds];
  for (let start = 0; start < bytes.length; start += 8) {
    const word = bytes.subarray(start, start + 8).reduceRight((sum, byte) => (sum << 8n) | BigInt(byte), 0n);
    const lane = (start / 8) % lanes.length;
    lanes[lane] = diffuse(lanes[lane] ^ word);
  }
  return diffuse(lanes.reduce((sum, lane) => sum ^ lane, BigInt(bytes.length)));
}

/** @param {bigint} value */
function diffuse(value) {
  const mixed = BigInt.asUintN(64, value * SEAHASH_FACTOR);
  return BigInt.asUintN(64, (mixed ^ ((mixed >> 32n) >> (mixed >> 60n))) * SEAHASH_FACTOR);
}
