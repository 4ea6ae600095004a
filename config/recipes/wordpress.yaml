# A whole WordPress site with pretty permalinks: its posts, pages, terms, authors and files.
sets:
  site:
    freshness: live
    match: case_insensitive
    source:
      # WordPress redirects any prefix of a slug to its post, and an old slug to the new one.
      - { $DATABASE, table: $PREFIXposts, column: post_name, prefixes: true }
      - { $DATABASE, table: $PREFIXpostmeta, column: meta_value, where: "meta_key = '_wp_old_slug'" }
      - { $DATABASE, table: $PREFIXterms, column: slug }
      - { $DATABASE, table: $PREFIXusers, column: user_nicename }
      - { directory: $DIRECTORY }

routes:
  - name: top
    path: /{name}
    <<: &site
      set: site
      mode: $MODE
      trailing_slash: optional
      # WordPress reads a number as a date, a page or a post's id, as in /7/title, /title-7 and /7.html.
      # It also joins terms with `+`, and redirects any path that ends in a dot. These are forwarded.
      key_pattern: |-
        (?x-u)
        ( ([\w.@:-]+/){2,} | \d*[A-Za-z_.@:-][\w.@:-]*/ )?
        ([\w.@:-]*-)? ( \.?\d*[A-Za-z_] | [\d.]+\.[A-GI-Za-gi-z] ) ([\w.@:]*\w)?
      # What WordPress answers without a slug or a file. Add your plugins' paths.
      except: [
        login, admin, dashboard, robots.txt, favicon.ico, sitemap.xml, "wp-sitemap*", "wp-json/**",
        "search/**", "**/type/*", "**/*.php/{*more}", "**/feed", "**/rdf", "**/rss", "**/rss2", "**/atom",
        "**/embed", "**/trackback", "**/page{number}", "**/comment-page-*", "**/*wp-atom.php", "**/*wp-rdf.php",
        "**/*wp-rss*.php", "**/*wp-feed.php", "**/*wp-commentsrss2.php", "**/*wp-app.php", "**/*wp-register*",
        "**/*index.php",
      ]
  - name: nested
    path: /{*folder}/{name}
    # The whole path may be a file, and WordPress finds a known slug under any parent.
    key: ["{folder}/{name}", "{name}"]
    <<: *site
  # Scanners try the site's own scripts in other folders, where only a slug could be meant.
  - name: script
    path: /{*folder}/{name}.php
    key: ["{folder}/{name}.php", "{name}-php"]
    <<: *site
