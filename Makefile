# Every target sets up what it needs. PYTHON=... and VENV=... choose another interpreter and environment.
VENV ?= .venv
PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= python$(PYTHON_VERSION)
LATEST_PYTHON ?= python3.15
BIN := $(abspath $(VENV))/bin
# PyTorch, timm, Transformers and PySODMetrics, which the tests compare against. A separate environment
# keeps the package from using them.
REFERENCE := .venv-reference
# It runs the interpreter, as a version manager's shim can exist without one.
REQUIRE_PYTHON = "$(PYTHON)" -c '' 2>/dev/null || { \
	echo "$(PYTHON) was not found. Install Python $(PYTHON_VERSION), for example with 'uv python install $(PYTHON_VERSION)'," \
	"which needs no root (https://docs.astral.sh/uv/), or from https://www.python.org/downloads/." \
	"If it is not on PATH, run 'make PYTHON=/path/to/python$(PYTHON_VERSION) $(MAKECMDGOALS)'." >&2; exit 1; }

.PHONY: install reference backbone demo docs test test-fast test-latex lint check-wheel check-latest-python

install: $(VENV)/.installed
reference: $(REFERENCE)/.installed

demo: install
	"$(BIN)/sod-jax" demo

# The tests have no network, so the shipped models' backbones and ResNet-18 are downloaded first.
backbone: $(VENV)/.tools
	"$(BIN)/python" -c 'from sod_jax.inference import model_file, shipped; list(map(model_file.load_model, shipped.SHIPPED))'
	"$(BIN)/python" -c 'from sod_jax.backbones import load_backbone; load_backbone("resnet18", last=2)'

check-wheel:
	@$(REQUIRE_PYTHON)
	scripts/check-install wheel "$(PYTHON)"

# The newest Python, on which all but training and datasets work.
check-latest-python:
	scripts/check-install wheel "$(LATEST_PYTHON)" without-training

test: $(VENV)/.tools reference backbone
	"$(BIN)/pytest" -n 2 --dist loadfile --no-loadscope-reorder --durations 15

test-fast: $(VENV)/.tools
	"$(BIN)/pytest" -n 2 --dist loadfile -m "not (reference or pretrained or multiprocess or slow or latex)"

# It needs pdflatex, booktabs and graphicx: on Debian, texlive-latex-base and texlive-latex-recommended.
test-latex: $(VENV)/.tools
	"$(BIN)/pytest" -m latex tests/evaluation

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
	@test -x "$(BIN)/pip" || $(REQUIRE_PYTHON)
	test -x "$(BIN)/pip" || "$(PYTHON)" -m venv $(VENV)
	"$(BIN)/pip" install --quiet --editable .
	touch $@

$(VENV)/.tools: $(VENV)/.installed
	"$(BIN)/pip" install --quiet --editable '.[test]'
	touch $@

$(REFERENCE)/.installed: tests/reference/requirements.txt .python-version
	@$(REQUIRE_PYTHON)
	"$(PYTHON)" -m venv --clear $(REFERENCE)
	$(REFERENCE)/bin/pip install --quiet --no-compile --requirement $<
	$(REFERENCE)/bin/pip install --quiet --no-deps pysodmetrics==1.6.2 openvino==2026.5.1
	touch $@
