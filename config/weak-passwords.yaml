# "Is this password on the list of weak ones?" Most are not, and those never reach the service.
# Build the filter once: bloomgate build passwords.txt --format lines --match exact -o passwords.filter

listen: 127.0.0.1:8080
upstream: http://127.0.0.1:3000

sets:
  weak:
    source: { filter: passwords.filter }
    freshness: live               # the list is the authority

routes:
  - name: password
    method: POST
    path: /check-password
    key: { json: /password }      # never logged, cached, listed or saved
    key_pattern: "[!-~]+"
    set: weak
    absent_status: 200
