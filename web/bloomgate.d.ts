/** Which spellings of a key count as the same key. */
export type Match = "exact" | "case_insensitive" | "loose";

/** A snapshot of a set. It can be stale, so it is a hint: let the service have the last word. */
export interface Filter {
  readonly match: Match;
  /** False means that no spelling of the key was in the set. Prefer `check` for what users type. */
  mayContain(key: string): boolean;
  /** Also says "maybe" to a key that the service might read as another, such as `007` for 7. */
  check(key: string): "no" | "maybe";
}

/** Fetches the filter of a published set, from beside this module. Rejects if there is none. */
export function load(setName: string): Promise<Filter>;

/** Reads a filter file. Throws if it is damaged, too new, or not a Bloom filter. */
export function parse(bytes: ArrayBuffer | Uint8Array): Filter;

/** The spelling under which a filter holds a key. */
export function fold(key: string, match: Match): string;
