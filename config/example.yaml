# A gate before a user API. Run it with: bloomgate serve --config config/example.yaml
# Commented settings show their defaults. docs/configuration.md describes them all.

listen: 127.0.0.1:8080            # clients connect here
upstream: http://127.0.0.1:3000   # the service
# admin: 127.0.0.1:9464           # /metrics, /status, /healthz and /readyz

sets:
  users:
    # A relative path starts at this file's folder. The database is only read.
    source: { sqlite: app.db, table: users, column: name }
    # This is the database that the service itself reads, so it is asked before each "no".
    freshness: live
    # match: loose                # or case_insensitive, or exact
    # false_positive_rate: 0.001
    # rebuild_every: 1h

routes:
  - name: user
    path: /users/{key}
    set: users
    # Start with `trial`, which forwards everything until the set has proved complete.
    # mode: enforce
    # absent_status: [404, 410]
    # Paths under /users/ that are pages of their own, not users:
    # except: [leaderboard]
