PYTHON ?= python3
BIN := .venv/bin
PACKAGES := scripts/debian-packages.sh
PYTEST := scripts/with-mesos.sh $(BIN)/pytest

.PHONY: demo test test-training test-packaging chaos bench lint

demo: .venv/demo
	$(BIN)/gangline demo

test: .venv/dev
	$(PACKAGES) gcc libc6-dev git libsasl2-2 openssl
	$(PACKAGES) chromium fonts-dejavu-core iproute2 systemd vagrant zookeeper
	$(PYTEST) -n 3 --dist loadfile

test-training: .venv/dev .venv-training/ready
	$(PYTEST) -m training

test-packaging: .venv/dev
	$(PYTEST) -m packaging

chaos: .venv/dev
	$(PACKAGES) zookeeper
	$(PYTEST) -m chaos -s

# TRACES names a folder of traces. Slurm is measured too where it is installed, as root.
bench: .venv/dev
	$(if $(TRACES),$(BIN)/python benchmarks/waits.py $(TRACES))
	$(BIN)/python benchmarks/scale.py
	scripts/with-mesos.sh $(BIN)/python benchmarks/launch.py

lint: .venv/dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	scripts/typecheck.sh $(BIN)/mypy

.venv/demo: setup.cfg setup.py
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -e '.[demo]'
	touch $@

.venv/dev: setup.cfg setup.py
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -e '.[demo,dev]'
	touch $@ .venv/demo

.venv-training/ready: scripts/training-env.sh
	$(PACKAGES) cmake g++ default-jre-headless
	$(PYTHON) -m venv .venv-training
	scripts/training-env.sh .venv-training
	touch $@
