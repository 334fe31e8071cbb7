# Programs that scripts/need has installed come after those already on PATH.
export PATH := $(PATH):$(CURDIR)/.tools/redis/bin:$(CURDIR)/.tools/archive/bin:/usr/sbin

# The product, its tests and its benchmark are a Go module each.
MODULES := . test bench

.PHONY: build demo test test-archive test-clients test-limits test-deploy bench dist

build:
	go build -buildvcs=auto -o bin/streamguard ./cmd/streamguard

demo: build
	@scripts/need redis
	@go run ./cmd/demo bin/streamguard

test:
	@scripts/need redis haproxy
	@status=0; for module in $(MODULES); do go test -C $$module -race -count=1 -parallel 6 ./... || status=1; done; exit $$status

# The archive on a real S3 server, and its files in DuckDB. They come from conda-forge.
test-archive:
	@scripts/need redis weed duckdb
	go test -C test -race -count=1 -parallel 4 -tags archive -run 'S3|DuckDB' ./program

# Real clients through the proxy. For Debian, with Node.js 20 or later.
test-clients:
	@scripts/need redis redis-cli python3-redis npm
	cd test/program/testdata/clients && npm ci --ignore-scripts --no-audit --no-fund
	go test -C test -count=1 -tags clients -run RealClients ./program

# Input limits and memory.
test-limits:
	@scripts/need redis
	go test -C test -count=1 -tags limits -run TestLimits ./program

# The status page in Chromium, the alerts in promtool, and the installs. For Debian.
test-deploy:
	@scripts/need redis chromium promtool
	PLATFORMS=linux-$$(go env GOARCH) scripts/dist
	go test -C test -count=1 -tags deploy -run Deploy ./program

dist:
	scripts/dist

# For fewer loads or rounds: make bench ARGS='--only xadd-50,xadd-50x16 --rounds 3'
bench: build
	@scripts/need redis haproxy nutcracker nats-server
	@go build -C bench -o ../bin/bench .
	@bin/bench $(ARGS)
