PYTHON ?= python3
VENV ?= .venv
DEMO := .venv-demo
NATIVE := CMakeLists.txt pyproject.toml $(shell find cpp src -type f)
CXX_FILES = $(shell find cpp src tests/native -name '*.cpp' -o -name '*.hpp' -o -name '*.cu')
export PATH := $(abspath $(VENV))/bin:$(PATH)
# Bytecode is compiled on first use, not at install time, so it has to be kept.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow lint format tidy benchmark wheel clean

demo: $(DEMO)/.installed
	@mkdir -p build/demo
	$(DEMO)/bin/tensorferry convert examples/tiny.nnet.txt build/demo/tiny.pt --force
	$(DEMO)/bin/tensorferry inspect build/demo/tiny.pt --stats
	$(DEMO)/bin/tensorferry diff examples/tiny.nnet.txt build/demo/tiny.pt

test: $(VENV)/.installed
	$(VENV)/bin/pytest --numprocesses auto --maxprocesses 4 $(ARGS)

test-slow: $(VENV)/.installed
	$(VENV)/bin/pytest -m slow $(ARGS)

lint: $(VENV)/.installed
	ruff check .
	ruff format --check .
	lint-imports
	mypy
	clang-format --dry-run --Werror $(CXX_FILES)

format: $(VENV)/.dependencies
	ruff check --fix-only .
	ruff format .
	clang-format -i $(CXX_FILES)

tidy: $(VENV)/.dependencies
	.ci/tidy

benchmark: $(VENV)/.installed
	$(VENV)/bin/python benchmarks/run.py $(ARGS)

# auditwheel checks what the module needs of the system, and tags the wheel with the oldest glibc that has it.
wheel: $(VENV)/.dependencies
	rm -rf build/wheel
	python -m build --wheel --no-isolation --outdir build/wheel $(ARGS)
	auditwheel repair --strip --wheel-dir dist build/wheel/*.whl

clean:
	rm -rf build dist $(VENV) $(DEMO)

$(DEMO)/.installed: $(NATIVE) $(shell find python -name '*.py' -o -name '*.yaml')
	$(PYTHON) -m venv $(DEMO)
	@echo "Compiling tensorferry, which takes a minute or two."
	$(DEMO)/bin/pip install --quiet .
	@touch $@

# The dependencies go in first, so that the build can use them and keep its objects between runs.
$(VENV)/.dependencies: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --upgrade 'pip>=25.1'
	$(VENV)/bin/pip install --quiet --no-compile --group dev
	@touch $@

$(VENV)/.installed: $(VENV)/.dependencies $(NATIVE)
	$(VENV)/bin/pip install --quiet --no-build-isolation --editable '.[dask,remote]' \
		-C build-dir=build/dev -C cmake.define.TENSORFERRY_WERROR=$(if $(CI),ON,OFF)
	@touch $@
