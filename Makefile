# Programs that scripts/need has installed come after those already on PATH.
export PATH := $(PATH):$(CURDIR)/.tools/redis/bin:/usr/sbin

.PHONY: build demo test test-deploy bench dist

build:
	go build -buildvcs=auto -o bin/streamguard ./cmd/streamguard

demo: build
	@scripts/need redis
	@go run ./cmd/demo bin/streamguard

test:
	@scripts/need redis haproxy
	go test -race -count=1 ./...

# The status page in Chromium, the alerts in promtool, and the installs. For Debian.
test-deploy:
	@scripts/need redis chromium promtool
	PLATFORMS=linux-$$(go env GOARCH) scripts/dist
	go test -count=1 -tags deploy -run Deploy ./cmd/streamguard

dist:
	scripts/dist

# For fewer loads or rounds: make bench ARGS='--only xadd-50,xadd-50x16 --rounds 3'
bench: build
	@scripts/need redis haproxy nutcracker
	@go build -o bin/bench ./bench
	@bin/bench $(ARGS)
