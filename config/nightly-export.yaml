# A username service whose database is out of reach. A nightly job exports it to users.db.
# Users who sign up in between are learned from their requests, so all writes must pass through here.

listen: 127.0.0.1:8080
upstream: http://127.0.0.1:3000
state_dir: state                  # the journal of writes; keep it across restarts
# redis: redis://127.0.0.1:6379   # needed as soon as there is a second replica

sets:
  users:
    source: { sqlite: users.db, table: users, column: name }
    freshness: snapshot
    export_lag: 2h                # the job never takes longer than this
    max_age: 36h                  # stop answering if it has not run
    writes:
      - { method: POST, path: /users, key: { json: /name } }
      - { method: PATCH, path: /users/*, key: { response_json: /name } }   # a rename
      - { method: POST, path: /guests, key: { location: "/users/{key}" } } # the service picks the name
      - { method: DELETE, path: /**, harmless: true }
      - { path: /sessions/**, harmless: true }

routes:
  - name: user
    path: /users/{key}
    set: users
