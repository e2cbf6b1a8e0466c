PYTHON ?= python3
BIN := .venv/bin
CORE := umhpy/_core.abi3.so
RUST := Cargo.toml Cargo.lock core_rs/Cargo.toml $(shell find core_rs -name '*.rs')
DEBIAN := chromium cmake gcc iproute2 kcat libclang-common-14-dev libclang1-14 libmodbus-dev \
	mbpoll mosquitto mosquitto-clients nftables openssl postgresql socat tinyproxy-bin
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
TOOLS := build/tools
ARM64 := build/arm64
# The `umhpy` command on the newest Python.
NEWEST := $(TOOLS)/bin/umhpy
FAULT_TESTS := tests/e2e/chaos/test_chaos_short_form.py
UNIT_TEST_PACKAGES := asyncpg hypothesis jsonschema openpyxl pytest pytest-timeout pytest-xdist \
	pysparkplug

# Otherwise cargo would look for the job slots of `make test`.
unexport MAKEFLAGS

.PHONY: build demo kills limits chaos bench docs wheel arm64 image lock peers opcua-peer rust-peers
.PHONY: test test-faults test-untimed test-python test-rust test-newest-python
.PHONY: lint lint-rust lint-python lint-console

# Compiles bytecode as pip would, so that starts are quick even with PYTHONDONTWRITEBYTECODE.
build: $(CORE)
	@$(BIN)/python -m compileall -q umhpy plugins

demo: build
	@$(BIN)/umhpy demo

# The steps overlap, because much of each one waits for the network or a timer, or uses one core.
test:
	@$(MAKE) --no-print-directory --jobs 4 --output-sync peers build .venv/dev $(NEWEST) opcua-peer
	@$(MAKE) --no-print-directory --jobs 2 --output-sync test-faults test-untimed
	@$(MAKE) --no-print-directory --jobs 2 --output-sync test-python test-newest-python

# The fault run judges delays of 100 ms, which it cannot tell from the waits on a busy machine. So
# only steps that have no time limits run beside it, and those at the lowest priority.
test-faults: build .venv/dev opcua-peer
	$(BIN)/pytest $(FAULT_TESTS)

test-untimed:
	@nice -n 19 $(MAKE) --no-print-directory --jobs 2 --output-sync lint test-rust rust-peers

# To save time, the unit tests run on the newest Python only, and the others on this one.
# The + lets the longest step show its progress, while make holds back the output of the others.
test-python: build .venv/dev opcua-peer rust-peers
	+$(BIN)/pytest -n 6 --dist loadgroup --ignore $(FAULT_TESTS) tests/e2e tests/release

test-rust:
	cargo test --locked --quiet

test-newest-python: $(NEWEST) peers
	@$(TOOLS)/bin/python -m compileall -q umhpy plugins
	$(TOOLS)/bin/pytest -q -n 2 --dist loadgroup -o cache_dir=$(TOOLS)/pytest_cache \
		tests/unit tests/release

lint: lint-rust lint-python lint-console

lint-rust:
	cargo fmt --check
	cargo clippy --locked --all-targets --quiet -- -D warnings

lint-python: build .venv/dev
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/python -m mypy.stubtest --concise umhpy._core
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/python .ci/init_cycles.py

# conda's `tsc` command works only in an activated environment, so Node is given the script itself.
lint-console: build $(TOOLS)/installed
	$(TOOLS)/bin/biome ci --error-on-warnings
	$(BIN)/python .ci/api_types.py > build/api.d.ts
	$(TOOLS)/bin/node $(TOOLS)/lib/node_modules/typescript/bin/tsc

# Kills the gateway 200 times while it runs commands. `make test` has a short form of it.
kills: build .venv/dev peers
	KILLS=200 $(BIN)/pytest -q -s tests/e2e/writes -k no_kill_makes

# Exceeds each size limit on a running gateway, and prints what the refusal costs.
limits: build .venv/dev peers
	LIMITS=1 $(BIN)/pytest -q -s tests/e2e/gateway/test_limits.py -k past_a_size_limit

# Injects 1,000 random faults and checks the result from outside. `make test` has a short form.
chaos: build .venv/dev peers opcua-peer
	$(BIN)/python -m chaos $(ARGS)

bench: build .venv/dev peers
	$(BIN)/python -m benchmarks $(ARGS)

docs: build
	$(BIN)/python docs/reference.py > docs/reference/config-keys.md

# `make wheel ARCH=aarch64` builds it for arm64, with a Rust compiler that has that target.
ifeq ($(ARCH),aarch64)
wheel: .venv/maturin $(ARM64)/installed
	PATH="$(CURDIR)/$(ARM64)/rust/bin:$$PATH" CARGO_TARGET_DIR=$(ARM64)/target \
		CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER=gcc \
		CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc \
		$(BIN)/maturin build --release --target aarch64-unknown-linux-gnu --out dist
else
wheel: .venv/maturin
	$(BIN)/maturin build --release --out dist
endif

# Installs the arm64 wheel for Debian's arm64 Python, and runs it under qemu against real peers.
arm64: build .venv/dev peers
	rm -rf dist/*aarch64.whl $(ARM64)/packages
	@$(MAKE) --no-print-directory wheel ARCH=aarch64
	$(BIN)/pip install --quiet --constraint constraints.txt --target $(ARM64)/packages \
		--python-version 3.11 --only-binary :all: \
		$(foreach glibc,17 28 34,--platform manylinux_2_$(glibc)_aarch64) \
		"$$(echo dist/*aarch64.whl)[kafka,postgres]"
	PYTHONPATH=tests $(BIN)/pytest -v -p conftest deploy/arm64_checks.py

$(ARM64)/installed:
	$(SUDO) apt-get update -qq
	$(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
		gcc-aarch64-linux-gnu libc6-dev-arm64-cross mmdebstrap qemu-user-static
	rm -rf $(ARM64)/rust $(ARM64)/debian
	micromamba create --quiet --yes --prefix "$(CURDIR)/$(ARM64)/rust" --override-channels \
		--channel conda-forge rust=1.94.0 rust-std-aarch64-unknown-linux-gnu
	mmdebstrap --quiet --variant extract --arch arm64 --include python3,libstdc++6 bookworm - | \
		tar -x --one-top-level=$(ARM64)/debian --exclude './dev/*'
	@touch $@

# Builds the container image with buildah, and runs it against real peers.
image: build .venv/dev peers $(if $(filter aarch64,$(ARCH)),$(ARM64)/installed)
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

rust-peers:
	cargo build --locked --quiet --manifest-path tests/peers/Cargo.toml --target-dir build/rust_peers

.venv/maturin: constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt maturin
	@touch $@

$(CORE): .venv/maturin pyproject.toml $(RUST)
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/pip install --quiet --constraint constraints.txt \
		--no-build-isolation --editable .
	@touch $@

# Some test peers are published only as source, so this step needs pip's build isolation.
.venv/dev: $(CORE)
	$(BIN)/pip install --quiet --requirement constraints.txt
	@touch $@

$(TOOLS)/installed: .ci/tools.txt
	@command -v micromamba > /dev/null || { \
		echo "micromamba is not on the PATH. Install it and run make again: it installs the" \
			"programs in .ci/tools.txt, which make lint and make test need." >&2; exit 1; }
	rm -rf $(TOOLS)
	micromamba create --quiet --yes --prefix "$(CURDIR)/$(TOOLS)" \
		--override-channels --channel conda-forge --file .ci/tools.txt
	@touch $@

# The core is built for Python's stable ABI, so the newest Python can share the editable install of
# .venv: it gets a copy of the metadata and the command, and nothing is compiled again.
$(NEWEST): $(TOOLS)/installed $(CORE) Makefile
	$(BIN)/python -c 'import importlib.metadata as m; print(*m.requires("umhpy"), sep="\n")' \
		> $(TOOLS)/requirements.txt
	$(TOOLS)/bin/python -m pip install --quiet --root-user-action ignore \
		--constraint constraints.txt --requirement $(TOOLS)/requirements.txt $(UNIT_TEST_PACKAGES)
	cp -R .venv/lib/python*/site-packages/umhpy[-.]* \
		"$$($(TOOLS)/bin/python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')"
	sed '1s|.*|#!$(CURDIR)/$(TOOLS)/bin/python|' $(BIN)/umhpy > $@
	@chmod +x $@
