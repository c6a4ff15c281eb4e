PYTHON ?= python3
BIN := .venv/bin
# An old generator, in an environment of its own, so that the stubs import on an old protobuf.
PROTOC := .tools/protoc/bin
GENERATE = $(PROTOC)/python -m grpc_tools.protoc -I protos \
	--plugin=$(PROTOC)/protoc-gen-mypy --plugin=$(PROTOC)/protoc-gen-mypy_grpc \
	--python_out=$(1) --grpc_python_out=$(1) --mypy_out=quiet:$(1) --mypy_grpc_out=quiet:$(1) \
	protos/topicserve/v1/*.proto

.PHONY: install demo test test-slow test-faults test-release test-images lint stubs check-stubs bench-serving bench-scale bench-training bench-finetune

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e ".[cpu,train,label,ray,dev]"
	touch $@

demo: install
	$(BIN)/python examples/demo.py

test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

test-slow: install
	$(BIN)/pytest -m "slow and not release"

test-faults: install
	$(BIN)/pytest -m faults

# Installs the project into new environments, so it needs a package index.
test-release: install
	$(BIN)/pytest -m release

# Needs buildah and root. See docs/deployment.md.
BASE ?= python:3.11-slim
test-images: install
	TOPICSERVE_TEST_BASE=$(BASE) $(BIN)/pytest -m images

# These need the public corpora and two idle cores. Pass options as ARGS="--corpora arxiv".
bench-serving: install
	@$(BIN)/python -m benchmarks.serving $(ARGS)

bench-scale: install
	@$(BIN)/python -m benchmarks.scale $(ARGS)

bench-training: install
	@$(BIN)/pip install --quiet -c constraints.txt -e ".[bench]"
	@$(BIN)/python -m benchmarks.training $(ARGS)

bench-finetune: install
	@$(BIN)/pip install --quiet -c constraints.txt -e ".[bench]"
	@$(BIN)/python -m benchmarks.finetune $(ARGS)

lint: install check-stubs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/buf lint protos

$(PROTOC)/protoc-gen-mypy:
	$(PYTHON) -m venv .tools/protoc
	$(PROTOC)/pip install --quiet grpcio-tools==1.66.2 mypy-protobuf==3.6.0

stubs: $(PROTOC)/protoc-gen-mypy
	$(call GENERATE,protos)

check-stubs: $(PROTOC)/protoc-gen-mypy
	rm -rf .tools/stubs && mkdir .tools/stubs
	$(call GENERATE,.tools/stubs)
	diff -r -x '*.proto' -x '__*' -x py.typed .tools/stubs/topicserve protos/topicserve \
		|| { echo "The stubs are stale: run make stubs."; exit 1; }
