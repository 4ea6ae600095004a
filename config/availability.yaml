# "Is this name free?" The service says 200 both ways, so only the body tells.

listen: 127.0.0.1:8080
upstream: http://127.0.0.1:3000

sets:
  users:
    source: { sqlite: app.db, table: users, column: name }
    freshness: live
    publish: true                 # lets a form check names as they are typed

routes:
  - name: available
    path: /available?name={key}
    set: users
    absent_status: 200
