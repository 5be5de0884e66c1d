# Build from the repository's root: docker build -f deploy/Dockerfile .
FROM python:3.12-slim

# Numba keys its cache by processor, so compile for any and the image never compiles again.
ENV NUMBA_CPU_NAME=generic \
    NUMBA_CACHE_DIR=/var/cache/qtf

COPY pyproject.toml README.md LICENSE /src/
COPY qtf_stream /src/qtf_stream
COPY connectors /src/connectors
RUN pip install --no-cache-dir "/src[connectors]" \
    && useradd --uid 10001 --no-create-home qtf \
    && install -d -o qtf /data /var/cache/qtf

USER 10001
WORKDIR /data
RUN ["python", "-m", "qtf_stream.engine.warmup"]

VOLUME /data
EXPOSE 8000
ENTRYPOINT ["qtf"]
CMD ["--help"]
