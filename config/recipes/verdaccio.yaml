# Verdaccio's package documents, from its storage folder. It must have no uplinks.
#? /lodash it has uplinks, whose packages are in no folder
sets:
  packages:
    freshness: live
    source: { directory: $DIRECTORY, extract: '((?:@[^/]+/)?[^/]+)/package\.json$' }

routes:
  # npm sends a scoped name as one segment, `@scope%2fname`.
  - name: package
    path: /{name}
    except: [favicon.ico]
    <<: &package
      set: packages
      mode: $MODE
      key_pattern: '(?-u)(@[\w.-]+/)?[A-Za-z0-9][\w.-]*'
      # A revoked token can test which names exist for this long.
      trust_credentials_for: 1m
  - name: scoped
    path: /@{scope}/{name}
    key: "@{scope}/{name}"
    <<: *package
