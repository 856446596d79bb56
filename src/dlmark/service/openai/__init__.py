"""OpenAI's formats, one file a route."""
