# The blobs and manifests of an OCI registry (CNCF Distribution), from its root directory. A blob
# that is mounted from another repository gets a folder too.
#? /v2/library/alpine/manifests/latest it is a pull-through cache, whose images are in no folder
sets:
  links:
    freshness: live
    match: exact
    source:
      directory: $DIRECTORY
      extract: 'repositories/(.+/(?:_layers/sha256|_manifests/revisions/sha256|_manifests/tags)/[^/]+)$'

routes:
  - name: blob
    path: /v2/{*repo}/blobs/sha256:{hex}
    key: "{repo}/_layers/sha256/{hex}"
    <<: &link
      set: links
      mode: $MODE
      # A malformed digest gets an error other than 404, so it is forwarded.
      key_pattern: '(?-u)[\w./-]+/[0-9a-f]{64}'
      # skopeo asks twice for each missing layer.
      ask_first: false
      # A revoked credential can test which names exist for this long.
      trust_credentials_for: 10s
  - name: manifest
    path: /v2/{*repo}/manifests/sha256:{hex}
    # The registry also serves a manifest that was uploaded as a blob.
    key: ["{repo}/_manifests/revisions/sha256/{hex}", "{repo}/_layers/sha256/{hex}"]
    <<: *link
  - name: tag
    path: /v2/{*repo}/manifests/{tag}
    key: "{repo}/_manifests/tags/{tag}"
    key_pattern: '(?-u)[\w./-]+'
    <<: *link
