PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --no-compile --constraint constraints.txt
VENV := $(BIN)/pip
INSTALLED := .venv/.installed
WARMED := .venv/.warmed
FRAMEWORKS := .venv/.frameworks
PLAYWRIGHT := .venv/.playwright
OLDEST := .venv/oldest
CHECKOV := .venv/checkov/bin/checkov
STACK ?= prod
# Each test process may run a sandbox, which needs about a core and 2 GB of memory.
CORES ?= $(shell $(PYTHON) -c 'import os; print(min(len(os.sched_getaffinity(0)), 4))')
BY_FILE := --dist loadfile --no-loadscope-reorder
# tests/conftest.py makes the groups, and puts the longest first.
BY_GROUP := --dist loadgroup --no-loadscope-reorder

# Compiling all of the Azure SDK would take minutes, so modules are compiled when first used.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup demo test test-slow test-unit test-zoo test-zoo-sandbox test-examples test-install
.PHONY: test-frameworks test-browser test-prometheus test-gpu
.PHONY: tools chaos bench scan lint docs constraints

setup: $(INSTALLED)

$(VENV):
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "Python 3.11 or later is needed. Name one with: make PYTHON=python3.12" >&2; exit 1; }
	@command -v cc >/dev/null || \
		{ echo "A C compiler is needed to build the sandbox's AMQP library. Install gcc." >&2; exit 1; }
	$(PYTHON) -m venv .venv

# The AMQP library is built while the largest packages are unpacked. The last install repeats
# whatever has failed in the background.
$(INSTALLED): pyproject.toml constraints.txt | $(VENV)
	$(INSTALL) --quiet --no-deps python-qpid-proton & \
		$(INSTALL) --quiet --no-deps torch pulumi-azure-native; wait
	$(INSTALL) --editable '.[dev]'
	@touch $@

# Test processes that start together would each compile the same modules, so that is done ahead.
# Any failure here shows again in the tests.
$(WARMED): $(INSTALLED)
	$(BIN)/python -c 'from spotwake_sandbox.host import programs; programs.install()' & \
		$(BIN)/python -c 'import torch._dynamo, torch.distributed.fsdp, torch.distributed.run' & \
		$(BIN)/pytest --collect-only >/dev/null; wait
	@touch $@

tools: $(CHECKOV) $(OLDEST)

demo: setup
	$(BIN)/spotwake-sandbox demo

# These have more processes than there are cores, since the sandbox's tests often wait.
test: $(WARMED)
	$(BIN)/pytest -m 'not slow' --numprocesses $$(($(CORES) + 2)) $(BY_GROUP)

test-slow: $(WARMED)
	$(BIN)/pytest -m slow --numprocesses $$(($(CORES) + 3)) $(BY_GROUP)

test-unit: setup
	$(BIN)/pytest tests/unit

# The imports compile the frameworks ahead, as above.
$(FRAMEWORKS): $(INSTALLED) | $(OLDEST)
	$(INSTALL) --quiet --editable '.[dev,examples]'
	PYTHONPATH=$(OLDEST):tests $(BIN)/python -c 'import support.warm_frameworks' & \
		PYTHONPATH=tests MLFLOW_DISABLE_TELEMETRY=true $(BIN)/python -c \
		'import support.warm_frameworks, mlflow.tracking.client, optuna, wandb'; wait
	@touch $@

$(OLDEST): tests/frameworks/oldest.txt | $(VENV)
	rm -rf $@
	$(BIN)/pip install --quiet --no-compile --no-deps --target $@ --requirement $<

# The older huggingface_hub has no plugin for pytest, and the newer one's entry point names it.
test-frameworks: $(FRAMEWORKS) $(OLDEST)
	$(BIN)/pytest tests/frameworks --numprocesses $(CORES) $(BY_FILE)
	PYTHONPATH=$(abspath $(OLDEST)) $(BIN)/pytest -p no:huggingface_hub --numprocesses $(CORES) \
		$(BY_FILE) tests/frameworks/test_transformers.py tests/frameworks/test_lightning.py

test-zoo: $(FRAMEWORKS)
	$(BIN)/pytest tests/zoo/test_zoo.py --numprocesses $$(($(CORES) + 1))

test-zoo-sandbox: $(FRAMEWORKS)
	$(BIN)/pytest tests/zoo/test_zoo_on_the_sandbox.py --numprocesses $(CORES)

test-examples: $(FRAMEWORKS)
	$(BIN)/pytest tests/examples

test-install: setup
	$(BIN)/pytest tests/install

# Playwright drives the system's Chromium, and downloads no browser.
$(PLAYWRIGHT): $(INSTALLED)
	$(INSTALL) --quiet --editable '.[dev,browser-tests]'
	@touch $@

test-browser: $(PLAYWRIGHT)
	$(BIN)/pytest tests/browser

# This needs `prometheus` and `promtool` on the path.
test-prometheus: setup
	$(BIN)/pytest tests/prometheus

test-gpu: $(FRAMEWORKS)
	$(BIN)/pytest tests/gpu tests/unit/resumable/test_resumable.py --numprocesses $(CORES)

chaos: setup
	PYTHONPATH=tests OMP_NUM_THREADS=1 $(BIN)/python -m chaos.storm $(ARGS)

bench: $(PLAYWRIGHT)
	PYTHONPATH=tests $(BIN)/python -m benchmarks $(ARGS)

# In an environment of its own, since it pins libraries that the project uses too.
$(CHECKOV): | $(VENV)
	$(PYTHON) -m venv .venv/checkov
	.venv/checkov/bin/pip install --quiet --no-compile checkov==3.4.5

scan: setup $(CHECKOV)
	PYTHONPATH=tests $(BIN)/python -m scan $(CHECKOV) $(STACK)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: setup
	PYTHONPATH=docs $(BIN)/python -m references

constraints:
	{ echo "# The versions that the tests run with. 'make constraints' writes this file."; \
		$(BIN)/pip freeze --exclude-editable | sed 's/+cpu//'; } > constraints.txt
