# Every target sets up what it needs. PYTHON=... and VENV=... choose another interpreter and environment.
VENV ?= .venv
PYTHON ?= python$(shell cat .python-version)
BIN := $(abspath $(VENV))/bin
# PyTorch, Transformers and PySODMetrics, which the tests compare against. A separate environment keeps
# the package from using them.
REFERENCE := .venv-reference

.PHONY: install reference backbone demo docs test test-fast lint check-wheel

install: $(VENV)/.installed
reference: $(REFERENCE)/.installed

demo: install
	"$(BIN)/sod-jax" demo

# The tests have no network, so the shipped models' backbones are downloaded first.
backbone: install
	"$(BIN)/python" -c 'from sod_jax.inference import model_file, shipped; list(map(model_file.load_model, shipped.SHIPPED))'

check-wheel:
	scripts/check-install wheel "$(PYTHON)"

test: $(VENV)/.tools reference backbone
	"$(BIN)/pytest" -n 2 --dist loadfile

test-fast: $(VENV)/.tools
	"$(BIN)/pytest" -n 2 --dist loadfile -m "not (reference or pretrained or multiprocess or slow)"

docs: install
	"$(BIN)/python" scripts/generate_api_reference.py > docs/api.md

# mypy and import-linter do not follow package_dir, so they read the package as a wheel lays it out.
lint: $(VENV)/.tools
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	rm -rf build/lint && mkdir -p build/lint && cp -R sod_jax build/lint && cp -R configs data_builders build/lint/sod_jax
	cp -R examples build/lint
	cd build/lint && "$(BIN)/mypy" --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache -p sod_jax -p examples
	cd build/lint && "$(BIN)/lint-imports" ../../pyproject.toml --no-cache

$(VENV)/.installed: setup.py
	test -x "$(BIN)/pip" || "$(PYTHON)" -m venv $(VENV)
	"$(BIN)/pip" install --quiet --editable .
	touch $@

$(VENV)/.tools: $(VENV)/.installed
	"$(BIN)/pip" install --quiet --editable '.[test]'
	touch $@

$(REFERENCE)/.installed: tests/reference/requirements.txt .python-version
	"$(PYTHON)" -m venv --clear $(REFERENCE)
	$(REFERENCE)/bin/pip install --quiet --no-compile --requirement $<
	$(REFERENCE)/bin/pip install --quiet --no-deps pysodmetrics==1.6.2 openvino==2026.5.1
	touch $@
