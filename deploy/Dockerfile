# The context is a folder that holds the archive:
#   tools/bazel build //deploy:package
#   docker build --tag stepscope:0.1.0 --file deploy/Dockerfile bazel-bin/deploy/
FROM debian:13-slim

LABEL org.opencontainers.image.title="Stepscope" \
      org.opencontainers.image.description="A profiling service for machine-learning training"

# The authorities are for TLS to a database or a server, and curl is for the health check.
RUN apt-get update \
 && apt-get install --yes --no-install-recommends ca-certificates curl \
 && rm -rf /var/lib/apt/lists/* \
 && groupadd --gid 10001 stepscope \
 && useradd --uid 10001 --gid 10001 --home-dir /var/lib/stepscope --shell /usr/sbin/nologin stepscope \
 && install --directory --owner=10001 --group=10001 --mode=0700 /var/lib/stepscope

ADD stepscope.tar.gz /opt/

# Variables, so that a flag or a configuration file overrides them. On these addresses the
# server does not start until it is given --tokens, --tls-client-ca or --insecure.
ENV PATH=/opt/stepscope/bin:/usr/local/bin:/usr/bin:/bin \
    STEPSCOPE_LISTEN=0.0.0.0:7420 \
    STEPSCOPE_HTTP_LISTEN=0.0.0.0:7421 \
    STEPSCOPE_STORE=/var/lib/stepscope

# By number, so that Kubernetes can tell that it is not root.
USER 10001:10001
VOLUME /var/lib/stepscope
EXPOSE 7420 7421

# The second try is for a server with TLS, whose certificate does not name this address.
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s \
  CMD curl --fail --silent --noproxy '*' http://127.0.0.1:7421/readyz \
   || curl --fail --silent --noproxy '*' --insecure https://127.0.0.1:7421/readyz

ENTRYPOINT ["/opt/stepscope/bin/stepscoped"]
