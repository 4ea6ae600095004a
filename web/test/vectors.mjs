// Compares bloomgate.js with what Rust said: VECTORS is JSON, [[key, mayContain, foldedKey], ...].
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";

import { fold, parse } from "../bloomgate.js";

const [filterPath, vectorsPath] = process.argv.slice(2);
assert(vectorsPath, "usage: vectors.mjs FILTER VECTORS");
const file = readFileSync(filterPath);
const filter = parse(file);
/** @type {[string, boolean, string][]} */
const vectors = JSON.parse(readFileSync(vectorsPath, "utf8"));
assert(vectors.length > 0, "there are no vectors");

const differences = vectors.flatMap(([key, ...rust]) => {
  const js = [filter.mayContain(key), fold(key, filter.match)];
  const agrees = js[0] === rust[0] && js[1] === rust[1] && (!js[0] || filter.check(key) === "maybe");
  return agrees ? [] : [JSON.stringify({ key, rust, js })];
});
assert(
  differences.length === 0,
  `${differences.length} keys differ (node has Unicode ${process.versions.unicode}):\n${differences.slice(0, 20).join("\n")}`,
);

/** @param {number} offset @param {number} bits */
const flipped = (offset, bits) => Uint8Array.from(file, (byte, index) => (index === offset ? byte ^ bits : byte));
assert.throws(() => parse(flipped(0, 1)), /not a bloomgate filter/);
assert.throws(() => parse(flipped(8, 0x80)), /format version/);
assert.throws(() => parse(flipped(100, 1)), /checksum/);
assert.throws(() => parse(file.subarray(0, -1)), /cut short/);
assert.throws(() => parse(Buffer.concat([file, Buffer.of(0)])), /longer/);
for (const kind of ["cuckoo", "counting"]) {
  const other = readFileSync(new URL(`../../tests/fixtures/${kind}.v1.filter`, import.meta.url));
  assert.throws(() => parse(other), /kind bloom/);
}
console.log(`Rust and JavaScript agree on ${vectors.length} keys`);
