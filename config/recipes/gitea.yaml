# Gitea's API for users, organisations and repositories. Its HTML pages hold a CSRF token, so they
# are forwarded.
sets:
  owners:
    freshness: live
    match: case_insensitive
    source:
      - { $DATABASE, table: user, column: lower_name }
      - { $DATABASE, table: user_redirect, column: lower_name }
  repos:
    freshness: live
    match: case_insensitive
    source:
      - { $DATABASE, table: repository, key: "{owner_name}/{lower_name}" }
      # A missing repository has another message if its owner exists.
      - { $DATABASE, table: user, key: "{lower_name}/" }
      # A renamed owner redirects whatever follows. A renamed repository's row does not name its owner.
      - { $DATABASE, table: user_redirect, key: "{lower_name}/*" }
      - { $DATABASE, table: repo_redirect, key: "*/{lower_name}" }

routes:
  - name: user
    path: /api/v1/users/{user}/**
    set: owners
    except: [search]
    <<: &api
      mode: $MODE
      key_pattern: '(?-u)[\w./-]+'
      # A revoked token can test which names exist for this long.
      trust_credentials_for: 10s
  - name: org
    path: /api/v1/orgs/{org}/**
    set: owners
    <<: *api
  - name: repo
    path: /api/v1/repos/{owner}/{repo}/**
    key: ["{owner}/{repo}", "{owner}/*", "*/{repo}"]
    set: repos
    except: [issues/search]
    <<: *api
