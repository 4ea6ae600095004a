# A Nix binary cache. Builds ask for many hashes that it does not have.

listen: 127.0.0.1:8080
upstream: http://127.0.0.1:5000

sets:
  paths:
    source:
      url: https://cache.example.com/hashes.txt.zst   # one hash on each line
      headers:
        Authorization: Bearer ${LIST_TOKEN:-none}
    freshness: snapshot
    # Garbage collection shrinks the list. Publish it by renaming, so that it is always whole.
    complete: true
    match: exact
    rebuild_every: 5m             # a conditional GET
    export_lag: 15m
    writes:
      - { method: PUT, path: "/{key}.narinfo" }
      - { method: PUT, path: /nar/*, harmless: true }

routes:
  - name: narinfo
    path: /{key}.narinfo
    set: paths
