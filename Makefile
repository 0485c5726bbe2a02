PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
READY := .venv/.ready
SERVERS ?= .servers
PEER := .venv-plantcv
PEER_PYTHON ?= python3.13
# With the servers on the PATH, and a network of its own.
ISOLATED = PATH="$(abspath $(SERVERS))/bin:$$PATH" unshare --map-root-user --net --mount $(BIN)/python tests/support/isolated.py
# One thread a process, and a cache for the many small allocations of DuckDB's planner.
LEAN = OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 GLIBC_TUNABLES=glibc.malloc.tcache_count=2000

.PHONY: demo test test-faults test-cluster test-demo docs lint bench bench-measuring bench-shapes bench-commands \
	bench-gantry bench-captures bench-queries bench-drought bench-fusion bench-stack bench-quality bench-rgb bench-footprint \
	bench-masks

demo: $(READY)
	$(BIN)/phenomill demo phenomill-demo

test: $(READY)
	$(LEAN) $(BIN)/pytest -q --numprocesses 2 --dist loadgroup --no-loadscope-reorder

test-faults: $(READY)
	$(BIN)/pytest -q -m faults

test-cluster: $(READY) $(SERVERS)/.ready
	$(ISOLATED) $(BIN)/pytest -q -m cluster

test-demo: demo
	$(BIN)/pytest -q -m demo

docs: $(READY)
	$(BIN)/python docs/update_traits.py

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright
	$(BIN)/lint-imports

bench: bench-measuring bench-footprint bench-rgb bench-shapes bench-commands bench-gantry bench-captures bench-queries bench-stack bench-drought bench-fusion

bench-measuring: $(READY) $(PEER)/.ready
	$(BIN)/python benchmarks/measuring.py $(PEER)/bin/python $(ROWS)

bench-rgb: $(READY) $(PEER)/.ready
	$(BIN)/python benchmarks/rgb.py $(PEER)/bin/python

bench-shapes: $(READY) $(SERVERS)/.ready
	$(ISOLATED) $(BIN)/python benchmarks/shapes.py
	$(BIN)/python benchmarks/registered.py

bench-footprint: $(READY)
	$(BIN)/python benchmarks/footprint.py

bench-commands: $(READY)
	$(BIN)/python benchmarks/commands.py

bench-captures: $(READY)
	$(BIN)/python benchmarks/many_captures.py

bench-queries: $(READY)
	$(BIN)/python benchmarks/queries.py

bench-gantry: $(READY)
	$(BIN)/python benchmarks/gantry.py

bench-drought: $(READY)
	$(BIN)/python benchmarks/drought_speed.py

bench-fusion: $(READY)
	$(BIN)/python benchmarks/fusion_simulated.py
	$(BIN)/python benchmarks/fusion_gpu.py

bench-stack: $(READY)
	$(BIN)/python benchmarks/long_stack.py

bench-masks: $(READY)
	$(BIN)/python benchmarks/masks.py
	$(BIN)/python benchmarks/trained_masks.py

bench-quality: $(READY) bench-masks
	$(BIN)/python benchmarks/drought_quality.py
	$(BIN)/python benchmarks/fusion_tables.py

$(READY): pyproject.toml constraints.txt .python-version
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

$(SERVERS)/.ready:
	micromamba create --yes --quiet --prefix $(abspath $(SERVERS)) --channel conda-forge \
		seaweedfs etcd kubernetes-server kubernetes-client postgresql
	touch $@

# PlantCV pins its own dependencies, which have no builds for later Pythons.
$(PEER)/.ready:
	$(PEER_PYTHON) -m venv $(PEER)
	$(PEER)/bin/pip install --quiet plantcv==4.11.3
	touch $@
