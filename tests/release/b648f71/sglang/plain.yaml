key: main.key
