key: main.key
policy: exact
request_tags: require
