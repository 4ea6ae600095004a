# A dictionary service. Misspelled words are answered here.

listen: 127.0.0.1:8080
upstream: http://127.0.0.1:3000

sets:
  words:
    source: { file: /usr/share/dict/american-english-insane }   # Debian's wamerican-insane
    freshness: live

routes:
  - name: word
    path: /words/{key}
    set: words
    cache: { ttl: 1h }
