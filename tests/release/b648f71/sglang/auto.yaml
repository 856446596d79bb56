key: main.key
policy: auto
request_tags: refuse
