PYTHON ?= python3
BIN := .venv/bin
PACKAGES := PYTHON='$(PYTHON)' scripts/debian-packages.sh
PYTEST := scripts/with-mesos.sh $(BIN)/pytest

# The Debian packages of each target. Only x86-64 runs Mesos unemulated. PoCL's wheel is for
# x86-64 alone, and cannot compile for its newest processors.
MESOS := $(if $(filter x86_64,$(shell uname -m)),libsasl2-2,qemu-user) pocl-opencl-icd
FOR_test := gcc libc6-dev git openssh-client openssl $(MESOS) \
	--optional iproute2 systemd vagrant
FOR_test-dashboard := chromium fonts-dejavu-core gcc libc6-dev $(MESOS)
FOR_test-images := gcc libc6-dev openssh-client openssl skopeo $(MESOS)
FOR_test-training := cmake g++ default-jre-headless openmpi-bin python3-mpi4py $(FOR_test-images)
FOR_test-packaging := git $(MESOS) $(if $(filter 0,$(shell id -u)),mmdebstrap)
FOR_test-production := faketime gcc libc6-dev iproute2 mesa-opencl-icd oclgrind $(MESOS) \
	--optional zookeeper
FOR_test-boot := git iproute2 mmdebstrap slirp4netns systemd-container
FOR_chaos := gcc libc6-dev zookeeper $(MESOS)
FOR_fuzz := git
FOR_bench := chromium git skopeo $(MESOS)

.PHONY: demo test test-training test-packaging test-production test-boot test-gpu chaos bench lint
.PHONY: test-dashboard test-images fuzz
.NOTPARALLEL: # Packages are checked before a virtualenv is built.

demo: .venv/demo
	$(BIN)/gangline demo

test: packages-for-test .venv/dev
	$(PYTEST) -n 3 --dist loadfile

test-dashboard: packages-for-test-dashboard .venv/dev
	$(PYTEST) -m dashboard -n 2 --dist loadfile

test-images: packages-for-test-images .venv/dev .image-tools/ready
	$(PYTEST) -m images -n 2 --dist loadfile

test-training: packages-for-test-training .venv/dev .venv-training/ready .image-tools/ready
	$(PYTEST) -m training -n 2 --dist loadfile

test-packaging: packages-for-test-packaging .venv/dev
	$(PYTEST) -m packaging

test-production: packages-for-test-production .venv/dev
	$(PYTEST) -m production -n 4 --dist loadfile

test-boot: packages-for-test-boot .venv/dev
	$(PYTEST) -m boot

test-gpu:
	scripts/test-gpu.sh

chaos: packages-for-chaos .venv/dev
	$(PYTEST) -m chaos -s

# TRACES names a folder of traces. Slurm is measured too where it is installed, as root.
bench: packages-for-bench .venv/dev .image-tools/ready
	$(if $(TRACES),$(BIN)/python benchmarks/waits.py $(TRACES))
	$(BIN)/python benchmarks/scale.py
	scripts/with-mesos.sh $(BIN)/python benchmarks/load.py
	PYTHONPATH=tests scripts/with-mesos.sh $(BIN)/python benchmarks/dashboard.py
	scripts/with-mesos.sh $(BIN)/python benchmarks/launch.py
	PYTHONPATH=tests scripts/with-mesos.sh $(BIN)/python benchmarks/images.py
	PYTHONPATH=tests scripts/with-mesos.sh $(BIN)/python benchmarks/terminals.py

# SECONDS is for each parser, and for the API. TARGETS picks some of them.
SECONDS := 30
fuzz: packages-for-fuzz .venv-fuzz/ready
	PYTHONPATH=tests .venv-fuzz/bin/python -m fuzz $(SECONDS) $(TARGETS)

lint: .venv/dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy -p gangline

packages-for-%:
	@$(PACKAGES) python3-venv $(FOR_$*)

.venv/demo: setup.cfg setup.py
	@$(PACKAGES) python3-venv
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -e '.[demo]'
	touch $@

.venv/dev: setup.cfg setup.py
	@$(PACKAGES) python3-venv
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -e '.[demo,dev]'
	touch $@ .venv/demo

.venv-fuzz/ready: setup.cfg setup.py
	$(PYTHON) -m venv .venv-fuzz
	.venv-fuzz/bin/pip install --quiet -e '.[fuzz]'
	touch $@

.venv-training/ready: scripts/training-env.sh
	$(PYTHON) -m venv .venv-training
	scripts/training-env.sh .venv-training
	touch $@

.image-tools/ready: scripts/image-tools.sh
	scripts/image-tools.sh .image-tools
	touch $@
