# /etc/bloomgate/bloomgate.yaml
listen: 127.0.0.1:8080
upstream: http://127.0.0.1:3000
state_dir: /var/lib/bloomgate
# admin_token: ${ADMIN_TOKEN}   # from /etc/bloomgate/environment

sets:
  users:
    source: { sqlite: /srv/app/app.db, table: users, column: name }
    freshness: live

routes:
  - name: user
    path: /users/{key}
    set: users
    mode: observe
