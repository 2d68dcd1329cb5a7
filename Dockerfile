# Any glibc image with pip and Python 3.11 or later will do.
ARG BASE=docker.io/library/python:3.11-slim-bookworm

FROM ${BASE} AS build
RUN python3 -m pip install --no-cache-dir --target /opt/uv uv==0.13.15
ENV UV_PROJECT_ENVIRONMENT=/opt/cranker \
    UV_PYTHON_DOWNLOADS=never \
    UV_COMPILE_BYTECODE=1 \
    UV_NO_CACHE=1
WORKDIR /src
# Dependencies have a layer of their own, which outlives a change to the source.
COPY pyproject.toml uv.lock ./
RUN /opt/uv/bin/uv sync --locked --no-dev --no-install-project
COPY README.md LICENSE ./
COPY cranker cranker
RUN /opt/uv/bin/uv sync --locked --no-dev --no-editable

FROM ${BASE}
RUN groupadd --gid 10001 cranker \
    && useradd --uid 10001 --gid 10001 --no-log-init --home-dir /var/lib/cranker cranker \
    && install -d -o cranker -g cranker -m 700 /var/lib/cranker
COPY --from=build /opt/cranker /opt/cranker
ENV PATH=/opt/cranker/bin:$PATH \
    CRANKER_STATE_DIR=/var/lib/cranker \
    CRANKER_METRICS_ADDR=0.0.0.0:9464
USER 10001:10001
WORKDIR /var/lib/cranker
VOLUME /var/lib/cranker
EXPOSE 9464
HEALTHCHECK --interval=30s --timeout=10s --start-period=60s CMD ["python3", "-c", \
    "import http.client, os; port = os.environ['CRANKER_METRICS_ADDR'].rpartition(':')[2]; daemon = http.client.HTTPConnection('127.0.0.1', int(port), timeout=5); daemon.request('GET', '/healthz'); raise SystemExit(daemon.getresponse().status != 200)"]
ENTRYPOINT ["cranker"]
CMD ["run"]
