# docs/deployment.md says how to build and run this.
FROM python:3.12-slim

# "serve" alone makes a small image that only detects.
ARG EXTRAS=generate,serve
COPY pyproject.toml README.md LICENSE /tmp/dlmark/
COPY src /tmp/dlmark/src
RUN pip install --no-cache-dir "/tmp/dlmark[${EXTRAS}]" \
    && rm -r /tmp/dlmark \
    && useradd --uid 10001 --create-home --home-dir /data dlmark \
    && install --directory --owner dlmark /var/cache/dlmark

# It holds the downloaded models, and the token file and signing key unless you name others.
VOLUME /data
WORKDIR /data
USER 10001
# The marking step is compiled here, and again at the start on another kind of processor.
ENV NUMBA_CACHE_DIR=/var/cache/dlmark
RUN case "${EXTRAS}" in *generate*) python -c 'from dlmark.decoding.step import prepare; prepare()';; esac
EXPOSE 8000
HEALTHCHECK --start-period=20m --interval=15s --timeout=10s \
    CMD ["python", "-c", "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:8000/health')"]
ENTRYPOINT ["dlmark", "serve", "--host", "0.0.0.0"]
