# From the repository's root:
#   docker build -f deploy/Dockerfile -t mountscope .
# With buildx, --platform linux/amd64,linux/arm64 builds both.

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
# Naming the target keeps the flag from build scripts and macros, which cannot be static.
RUN RUSTFLAGS='-C target-feature=+crt-static' \
    cargo install --locked --path agent --target host-tuple --root /installed

FROM scratch
COPY --from=build /installed/bin/mountscope /usr/local/bin/mountscope
ENV PATH=/usr/local/bin
ENTRYPOINT ["mountscope"]
CMD ["run"]
