# From the repository's root: docker build -f deploy/Dockerfile -t bloomgate .
ARG RUST_VERSION=1.95

FROM rust:${RUST_VERSION}-bookworm AS build
RUN apt-get update \
    && apt-get install -y --no-install-recommends cmake \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --release --locked --bin bloomgate \
    && install -s target/release/bloomgate /usr/local/bin/bloomgate

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 bloomgate \
    && useradd --uid 10001 --gid 10001 --home-dir /var/lib/bloomgate --shell /usr/sbin/nologin bloomgate \
    && install -d -o 10001 -g 10001 -m 0700 /var/lib/bloomgate
COPY --from=build /usr/local/bin/bloomgate /usr/local/bin/bloomgate
# A number, so that Kubernetes can verify runAsNonRoot.
USER 10001:10001
WORKDIR /var/lib/bloomgate
EXPOSE 8080 9464
ENTRYPOINT ["/usr/local/bin/bloomgate"]
CMD ["serve", "--config", "/etc/bloomgate/bloomgate.yaml"]
