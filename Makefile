# make demo, make test and make lint need only Python. docs/experiments.md describes the rest.
# The version in .python-version if it is installed, or else python3. In this directory, pyenv would refuse that.
PRINT_EXECUTABLE := -c 'import sys; print(sys.executable)'
PYTHON ?= $(shell python$$(cat .python-version) $(PRINT_EXECUTABLE) 2>/dev/null || (cd / && python3 $(PRINT_EXECUTABLE)))
VENV ?= .venv
RESULTS ?= results

BIN := $(VENV)/bin
QEMSP := $(BIN)/qemsp
# An editable install compiles no kernels, so it need not install the build hook's dependencies.
PIP := HATCH_BUILD_NO_HOOKS=1 $(BIN)/python -m pip install --quiet --constraint requirements.lock
BENCHMARKS := first_use regularity robustness untuned commands learned volumes streaming stacks values files pooling properties components scoring scaling

.PHONY: demo test lint lock bench bench-all
.DELETE_ON_ERROR:
.SECONDARY:

demo: $(VENV)/.base
	$(QEMSP) segment sample_images/photos -o $(RESULTS)/demo/photos -k 500 --overlay --sync
	$(QEMSP) segment sample_images/scenes/images -o $(RESULTS)/demo/scenes -k 50,100,200,400 --sync
	$(QEMSP) evaluate $(RESULTS)/demo/scenes --truth sample_images/scenes/truth -o $(RESULTS)/demo/report --sync
	$(QEMSP) render $(RESULTS)/demo/scenes --truth sample_images/scenes/truth --style errors -o $(RESULTS)/demo/sheets --sync
	@echo "The images are in $(RESULTS)/demo: photos/overlays, sheets and report."

test: $(VENV)/.dev
	$(BIN)/python -m pytest -n 2

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lock:
	uv pip compile pyproject.toml --all-extras --group test --group lint --group bench \
		--universal --python "$(PYTHON)" --upgrade --no-header --no-annotate --quiet -o requirements.lock

bench: $(VENV)/.bench
	$(BIN)/python -m tests.benchmarks.headline

bench-all: bench
	for name in $(BENCHMARKS); do $(BIN)/python -m tests.benchmarks.$$name || exit; done

# Each environment depends on the previous one, so that make -j never runs two installs concurrently.
$(VENV)/.base: pyproject.toml requirements.lock
	"$(PYTHON)" -m venv $(VENV)
	$(PIP) 'pip>=25.1'
	$(PIP) --editable .
	touch $@

$(VENV)/.dev: $(VENV)/.base
	$(PIP) --editable '.[baselines,cluster,geo,volumes]' --group test --group lint
	touch $@

$(VENV)/.bench: $(VENV)/.dev
	$(PIP) --group bench
	$(PIP) --no-build-isolation fast-slic==0.4.0
	touch $@

include tests/experiments/papers.mk tests/experiments/training.mk
