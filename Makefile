PYTHON ?= python3
BIN := .venv/bin
KILLS ?= 35
SEED ?= 1
EXAMPLES ?= 1000

.PHONY: run test lint soak docs bench compiled tools

run: .venv/installed
	$(BIN)/loops-agent start $(ARGS)

test: tools lint compiled
	$(BIN)/pytest $(ARGS)

# mypy and import-linter ignore setup.cfg's package mapping, so they are shown a copy of the tree as it is installed.
lint: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/typed && mkdir -p build/typed && cp -Rp loops_agent build/typed/ && cp -Rp web static build/typed/loops_agent/
	cd build/typed && ../../$(BIN)/mypy --config-file ../../setup.cfg --cache-dir ../../.mypy_cache -p loops_agent
	cd build/typed && ../../$(BIN)/lint-imports ../../setup.cfg --no-cache

soak: tools compiled
	SOAK_KILLS=$(KILLS) SOAK_SEED=$(SEED) SOAK_EXAMPLES=$(EXAMPLES) $(BIN)/pytest \
		tests/test_soak.py tests/run/test_state_machine.py tests/run/test_target_machine.py $(ARGS)

docs: .venv/installed-test
	PYTHONPATH=tests $(BIN)/python -m support.reference

bench: compiled
	sh tests/install-tools.sh bench
	PYTHONPATH=tests $(BIN)/python -m benchmarks $(ARGS)

# As in an installed copy, also where Python is told to write no byte code.
compiled: .venv/installed-test
	$(BIN)/python -m compileall -q loops_agent web

tools: .venv/installed-test
	sh tests/install-tools.sh

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

.venv/installed: setup.cfg setup.py | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable '.[all]'
	touch $@

.venv/installed-test: setup.cfg setup.py | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable '.[all,test]'
	touch $@ .venv/installed
