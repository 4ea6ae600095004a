# pypiserver's simple index, from its package folder. It must run with --disable-fallback.
#? /simple/requests/ it sends missing projects to another index; start it with --disable-fallback
sets:
  projects:
    freshness: live
    # A file's name begins with its project's, and nothing shows where that ends.
    source: { directory: $DIRECTORY, extract: '([^/]+)$', prefixes: true }

routes:
  - name: project
    path: /simple/{name}/
    set: projects
    mode: $MODE
    # pypiserver redirects every other spelling to this one.
    key_pattern: '[a-z0-9]+(-[a-z0-9]+)*'
    # A revoked password can test which names exist for this long.
    trust_credentials_for: 10s
