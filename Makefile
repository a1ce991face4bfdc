# Each target installs what it lacks (Debian 12), and uses sudo only where it must.

SUDO := $(if $(filter 0,$(shell id -u)),,sudo --preserve-env)
VENV := build/venv
PYTHON := $(VENV)/bin/python
# Ray and the Kubernetes schemas are large, and only test-deploy needs them.
DEPLOY_VENV := build/deploy-venv
# Likewise for test-clients. The harnesses have one of their own, since Harbor needs Python 3.12.
CLIENTS_VENV := build/clients-venv
ADAPTERS_VENV := build/adapters-venv
ADAPTER_TESTS := $(patsubst %,tests/clients/test_%.py,inspect inspect_self_check harbor \
	mini_swe_agent swe_rex)
FUZZ_SECONDS ?= 20
# Tests mostly wait, so three at once suit even two cores.
PARALLEL := --numprocesses 3 --dist worksteal

.PHONY: build package demo cluster-demo hacks test test-vms test-guest test-deploy test-clients \
	bench lint sanitize fuzz sdk tools clean

build:
	@scripts/install-packages build
	@test -f build/build.ninja || cmake --preset release
	ninja -C build -j $(shell nproc) dsec

package: build sdk
	@scripts/install-packages package
	scripts/package

demo: build sdk
	$(PYTHON) -m examples.demo $(DEMO_FLAGS)

cluster-demo: build sdk
	@scripts/install-etcd
	$(PYTHON) -m examples.cluster $(DEMO_FLAGS)

hacks: build sdk
	$(PYTHON) -m examples.hacks $(HACKS_FLAGS)

test: build tools
	ninja -C build -j $(shell nproc) unit_tests
	$(SUDO) scripts/run-unit-tests build
	$(SUDO) $(PYTHON) -m pytest $(PARALLEL) $(PYTEST_FLAGS)

test-vms: build tools
	$(SUDO) $(PYTHON) -m pytest $(PARALLEL) tests/conformance --dsec-backend=microvm \
		--dsec-backend=fullvm $(PYTEST_FLAGS)

test-guest: build tools
	@scripts/install-packages guest
	$(SUDO) tests/guest/run $(GUEST_FLAGS)

test-deploy: build $(DEPLOY_VENV)/.tools
	@scripts/install-packages deploy
	@scripts/install-helm
	$(SUDO) $(DEPLOY_VENV)/bin/python -m pytest tests/deploy $(PYTEST_FLAGS)

test-clients: build tools $(CLIENTS_VENV)/.tools $(ADAPTERS_VENV)/.tools
	@scripts/install-packages package clients
	@scripts/install-promtool
	$(SUDO) $(CLIENTS_VENV)/bin/python -m pytest $(PARALLEL) tests/clients \
		$(addprefix --ignore=,$(ADAPTER_TESTS)) $(PYTEST_FLAGS)
	$(SUDO) $(ADAPTERS_VENV)/bin/python -m pytest $(PARALLEL) $(ADAPTER_TESTS) $(PYTEST_FLAGS)

bench: build tools
	@scripts/install-packages bench
	ninja -C build -j $(shell nproc) dsec-simulator
	$(SUDO) $(PYTHON) -m bench $(BENCH_FLAGS)

lint: build tools
	@scripts/install-packages lint
	scripts/lint

# The server under ASan and UBSan, with the tests that feed it the strangest input.
sanitize: tools
	@test -f build/sanitize/build.ninja || cmake --preset sanitize
	ninja -C build/sanitize -j $(shell nproc) dsec agent_test
	$(SUDO) scripts/run-unit-tests build/sanitize
	$(SUDO) env DSEC_BINARY=$(CURDIR)/build/sanitize/bin/dsec $(PYTHON) -m pytest $(PARALLEL) \
		tests/integration/test_bad_input.py tests/integration/test_steps.py \
		tests/integration/test_processes.py tests/integration/test_faults.py \
		tests/integration/test_admission.py tests/integration/test_pause.py \
		tests/integration/test_jobs.py tests/integration/test_fork.py \
		tests/integration/test_hosted.py tests/integration/test_network_recordings.py \
		tests/integration/test_model_calls.py tests/integration/test_pressure.py -k "not vm" \
		tests/integration/test_broken_agent.py tests/integration/test_audit.py \
		tests/integration/test_cluster_loss.py

fuzz:
	@scripts/install-packages build lint
	scripts/fuzz $(FUZZ_SECONDS)

sdk: $(VENV)/.sdk

tools: $(VENV)/.tools
	@scripts/install-packages build vm test
	@scripts/install-etcd
	@scripts/install-seaweedfs

$(VENV)/.sdk: sdk/python/pyproject.toml
	@scripts/install-packages build
	python3 -m venv $(VENV)
	$(PYTHON) -m pip install --quiet --editable sdk/python
	@touch $@

$(VENV)/.tools: requirements-dev.txt $(VENV)/.sdk
	$(PYTHON) -m pip install --quiet --requirement requirements-dev.txt
	@touch $@

$(DEPLOY_VENV)/.tools: tests/deploy/requirements.txt examples/ray_rollouts/requirements.txt \
		sdk/python/pyproject.toml
	@scripts/install-packages build
	python3 -m venv $(DEPLOY_VENV)
	$(DEPLOY_VENV)/bin/python -m pip install --quiet --editable sdk/python --requirement $<
	@touch $@

$(CLIENTS_VENV)/.tools: requirements-dev.txt tests/clients/requirements.txt \
		tests/clients/requirements-verl.txt sdk/python/pyproject.toml
	@scripts/install-packages build
	python3 -m venv $(CLIENTS_VENV)
	$(CLIENTS_VENV)/bin/python -m pip install --quiet --editable sdk/python --requirement $< \
		--requirement tests/clients/requirements.txt
	$(CLIENTS_VENV)/bin/python -m pip install --quiet --no-deps \
		--requirement tests/clients/requirements-verl.txt
	@touch $@

$(ADAPTERS_VENV)/.tools: requirements-dev.txt tests/clients/requirements-adapters.txt \
		sdk/python/pyproject.toml
	"$$(scripts/find-python312)" -m venv $(ADAPTERS_VENV)
	$(ADAPTERS_VENV)/bin/python -m pip install --quiet --editable sdk/python --requirement $< \
		--requirement tests/clients/requirements-adapters.txt
	@touch $@

clean:
	$(SUDO) rm -rf build
