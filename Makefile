VENV ?= .venv
BIN := $(VENV)/bin
# One more than two cores, since many tests wait for a device. Neighbouring tests stay together, with their machines.
PYTEST_ARGS ?= -n 3 --dist worksteal
# Many containers set it, and each process that a test starts would then compile opfarm anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-installs test-deploy benchmarks lint constraints

demo: $(VENV)/.installed
	$(BIN)/opfarm demo

test: $(VENV)/.installed-dev
	scripts/install-system-packages gcc g++ libc6-dev git openssh-client debian-archive-keyring chromium-headless-shell zsh fish
	$(BIN)/pytest $(PYTEST_ARGS)

test-installs: $(VENV)/.installed-dev
	scripts/install-system-packages debian-archive-keyring
	$(BIN)/python -m scripts.check_installs

test-deploy: $(VENV)/.installed-dev
	scripts/install-system-packages mmdebstrap openssh-client openssl
	$(BIN)/pytest -m deploy --timeout 1800 tests/deploy

benchmarks: $(VENV)/.installed-dev
	scripts/install-system-packages gcc libc6-dev openssh-client debian-archive-keyring
	$(BIN)/python -m benchmarks $(BENCHMARKS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# Pins what the environment holds now: upgrade there first, and see the tests pass.
constraints:
	$(BIN)/python scripts/pin_versions.py > constraints.new
	mv constraints.new constraints.txt

$(BIN)/pip:
	scripts/make-venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev,qnn,native]'
	touch $@ $(VENV)/.installed
