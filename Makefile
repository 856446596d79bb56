PYTHON ?= python3
BIN := .venv/bin
INSTALL ?= $(BIN)/pip install --no-compile
UV := $(BIN)/uv
ON_A_CPU := PYTHONPATH=$(CURDIR)/tests/vllm_engine/stand_ins
WITHOUT_TORCHVISIONS_KERNELS = cd $(@D)/lib/python*/site-packages/torchvision \
	&& rm _meta_registrations.py && touch _meta_registrations.py
ifdef PIP_FIND_LINKS
export UV_FIND_LINKS ?= $(PIP_FIND_LINKS)
endif

# Few of the installed modules are ever imported, so bytecode is cached on first use, not by pip.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint types kernel pytest test-slow test-lowest test-sglang bench-sglang \
	test-vllm bench-vllm

demo: .venv/has-generate
	$(BIN)/dlmark demo

test: lint types pytest

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache

types: .venv/has-dev
	$(BIN)/mypy

# Once, and not in each of pytest's workers and servers.
kernel: .venv/has-dev
	$(BIN)/python -c 'from dlmark.decoding.step import prepare; prepare()'

pytest: kernel
	$(BIN)/pytest -q -n 2 --dist worksteal -m 'not slow'

test-slow: kernel
	$(BIN)/pytest -q -n 2 --dist worksteal -m slow

# The tests, with each of our own requirements at its lower bound. TESTS may name some of them.
test-lowest: .venv-lowest/ready
	.venv-lowest/bin/pytest -q $(or $(TESTS),-n 2 --dist worksteal)

# The bounds override what the linters ask for.
.venv-lowest/ready: pyproject.toml | $(UV)
	$(UV) venv --quiet --clear --seed --python $(BIN)/python $(@D)
	$(UV) pip compile --quiet --python $(@D) --resolution lowest-direct --only-binary :all: \
		--extra bench --extra fast --extra generate --extra ray --extra serve \
		pyproject.toml > $(@D)/lowest.txt
	$(UV) pip install --quiet --python $(@D) --requirement $(@D)/lowest.txt \
		--override $(@D)/lowest.txt --editable '.[dev]'
	touch $@

test-sglang: .venv-sglang/ready
	.venv-sglang/bin/pytest -q -rP --confcutdir tests/sglang_server tests/sglang_server

bench-sglang: .venv-sglang/ready
	.venv-sglang/bin/python tests/sglang_server/bench_step.py

# SGLang's own requirements need CUDA. Its kernels get a stand-in, and torchvision, which it only
# imports, loses the file that fails beside a CPU build of PyTorch.
.venv-sglang/ready: pyproject.toml constraints.txt tests/sglang_server/requirements.txt | $(UV)
	$(UV) venv --quiet --clear --python $(BIN)/python $(@D)
	$(UV) pip install --quiet --python $(@D) --constraint constraints.txt \
		--requirement tests/sglang_server/requirements.txt --editable '.[generate]'
	$(UV) pip install --quiet --python $(@D) --no-deps sglang==1.0.1 torchvision==0.28.0
	cp tests/sglang_server/stand_ins/sgl_kernel.py $(@D)/lib/python*/site-packages
	$(WITHOUT_TORCHVISIONS_KERNELS)
	touch $@

test-vllm: .venv-vllm/ready
	$(ON_A_CPU) .venv-vllm/bin/pytest -q --confcutdir tests/vllm_engine tests/vllm_engine

# It goes on from its files in runs/vllm. OPTIONS may name --data, --count, --sampler or --out.
bench-vllm: .venv-vllm/ready
	$(ON_A_CPU) .venv-vllm/bin/python tests/vllm_engine/bench_samplers.py $(OPTIONS)

# As for SGLang. Triton's interpreter runs vLLM's kernels, under a platform plug-in of the tests.
.venv-vllm/ready: pyproject.toml constraints.txt tests/vllm_engine/requirements.txt | $(UV)
	$(UV) venv --quiet --clear --python $(BIN)/python $(@D)
	$(UV) pip install --quiet --python $(@D) --constraint constraints.txt \
		--requirement tests/vllm_engine/requirements.txt --editable '.[generate]'
	$(UV) pip install --quiet --python $(@D) --no-deps vllm==0.36.0 torchvision==0.28.0
	$(WITHOUT_TORCHVISIONS_KERNELS)
	touch $@

$(UV):
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

.venv/has-%: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(INSTALL) --quiet --constraint constraints.txt --editable '.[$*]'
	touch $@
