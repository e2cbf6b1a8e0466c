PYTHON ?= python3
BIN := .venv/bin
CORE := umhpy/_core.abi3.so
RUST := Cargo.toml Cargo.lock core_rs/Cargo.toml $(shell find core_rs -name '*.rs')
DEBIAN := chromium cmake gcc iproute2 kcat libclang-common-14-dev libclang1-14 libmodbus-dev \
	mbpoll mosquitto mosquitto-clients nftables openssl socat
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)

# Or cargo would look for the job slots of `make test`.
unexport MAKEFLAGS

.PHONY: build demo test lint kills chaos bench docs wheel image lock peers opcua-peer

# With bytecode, as pip installs it, also where Python is told to write none.
build: $(CORE)
	@$(BIN)/python -m compileall -q umhpy plugins

demo: build
	@$(BIN)/umhpy demo

# Side by side, since much of each step waits for the network or uses one core.
test:
	@$(MAKE) --no-print-directory --jobs 3 --output-sync peers lint opcua-peer
	cargo test --locked --quiet
	$(BIN)/pytest -n 6 --dist loadgroup

lint: build .venv/dev
	cargo fmt --check
	cargo clippy --locked --all-targets --quiet -- -D warnings
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/python -m mypy.stubtest --concise umhpy._core
	$(BIN)/lint-imports --no-cache --no-logo

# Commands under 200 kills at random moments. `make test` has a short form of it.
kills: build .venv/dev peers
	KILLS=200 $(BIN)/pytest -q -s tests/e2e/writes -k no_kill_makes

# 1,000 faults at random, under a checker outside the gateway. `make test` has a short form of it.
chaos: build peers
	$(BIN)/python -m chaos $(ARGS)

bench: build peers
	$(BIN)/python -m benchmarks $(ARGS)

docs: build
	$(BIN)/python docs/reference.py > docs/reference.md

wheel: .venv/maturin
	$(BIN)/maturin build --release --out dist

# Builds the container image with buildah, and runs it against real peers.
image: build .venv/dev peers
	deploy/check-image

# Pins the newest versions that pyproject.toml allows.
lock:
	$(PYTHON) -m venv --clear build/lock
	build/lock/bin/pip install --quiet '.[dev]'
	build/lock/bin/pip freeze --exclude umhpy > constraints.txt

# The programs that the tests and the benchmark run against.
peers:
	@test "$$(dpkg-query -W -f '$${db:Status-Status}\n' $(DEBIAN) 2>&1 | sort -u)" = installed || { \
		$(SUDO) apt-get update -qq && \
		$(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq $(DEBIAN); }

opcua-peer: peers
	cargo build --locked --quiet --manifest-path tests/peers/opcua_server/Cargo.toml \
		--target-dir build/opcua_server

.venv/maturin: constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt maturin
	@touch $@

$(CORE): .venv/maturin pyproject.toml $(RUST)
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/pip install --quiet --constraint constraints.txt \
		--no-build-isolation --editable .
	@touch $@

.venv/dev: $(CORE) pyproject.toml
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/pip install --quiet --constraint constraints.txt \
		--no-build-isolation --editable '.[dev]'
	@touch $@
