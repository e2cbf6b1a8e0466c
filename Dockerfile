# The Python image's C library must be no older than the Rust image's.
ARG RUST_IMAGE=rust:1-slim-bookworm
ARG PYTHON_IMAGE=python:3.11-slim-bookworm

# The core is cross-compiled, because a compiler is many times slower under emulation.
FROM --platform=${BUILDPLATFORM} ${RUST_IMAGE} AS build
ARG TARGETARCH
RUN cpu=$(echo "$TARGETARCH" | sed 's/amd64/x86-64/; s/arm64/aarch64/') \
    && echo "$cpu" | tr - _ > /cpu \
    && target=$(cat /cpu)-unknown-linux-gnu \
    && apt-get update \
    && apt-get install --yes --no-install-recommends python3-venv \
    && if [ "$TARGETARCH" != "$(dpkg --print-architecture)" ]; then \
        apt-get install --yes --no-install-recommends \
            "gcc-$cpu-linux-gnu" "libc6-dev-$TARGETARCH-cross"; fi \
    && { test -d "$(rustc --print target-libdir --target "$target")" || rustup target add "$target"; } \
    && python3 -m venv /tools
WORKDIR /source
COPY . .
ENV CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc \
    CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER=x86_64-linux-gnu-gcc
RUN --mount=type=cache,id=umhpy-cargo-${TARGETARCH},target=/cache \
    ln -s ../plugins umhpy/plugins \
    && /tools/bin/pip install --no-cache-dir --constraint constraints.txt maturin \
    && CARGO_TARGET_DIR=/cache /tools/bin/maturin build --release --out /wheel \
        --target "$(cat /cpu)-unknown-linux-gnu" \
    && cp constraints.txt /wheel

FROM ${PYTHON_IMAGE} AS packages
RUN apt-get update && apt-get install --yes --no-install-recommends binutils tini
COPY --from=build /wheel /wheel
# These four packages come with 26 MB of debugging symbols.
RUN pip install --no-cache-dir --root-user-action ignore --no-warn-script-location \
        --root /packages --ignore-installed --only-binary :all: \
        --constraint /wheel/constraints.txt "$(echo /wheel/*.whl)[kafka,postgres]" \
    && find /packages -regextype posix-extended \
        -regex '.*/(asyncpg|cryptography|uvloop|yaml)/.*\.so' -exec strip {} + \
    && cp /usr/bin/tini /packages/usr/local/bin

FROM ${PYTHON_IMAGE}
COPY --from=packages /packages/usr/local /usr/local
# The base has no bytecode, and a read-only root cannot keep any. This leaves what a start needs.
RUN python -c 'import asyncpg, asyncua, confluent_kafka, umhpy._cli.run' \
    && umhpy plugins \
    && groupadd --gid 10001 umhpy \
    && useradd --no-log-init --uid 10001 --gid umhpy --home-dir /data umhpy \
    && install --directory --owner umhpy --group root --mode 775 /data /opt/plugins
COPY --chmod=755 deploy/image /opt/umhpy

# In a derived image `pip install` cannot write beside umhpy, and so installs here.
ENV PYTHONUSERBASE=/opt/plugins PIP_NO_CACHE_DIR=1
USER 10001:10001
WORKDIR /data
VOLUME /data
EXPOSE 8080
HEALTHCHECK --interval=15s --timeout=10s --start-period=60s \
    CMD ["python", "-IS", "/opt/umhpy/health.py"]
# tini reaps the orphans of outside programs, and lets a stop work before Python is ready for it.
ENTRYPOINT ["tini", "-s", "--", "python", "-IS", "/opt/umhpy/start.py"]
CMD ["run"]
