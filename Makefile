# Programs that scripts/need has installed come after those already on PATH.
export PATH := $(PATH):$(CURDIR)/.tools/redis/bin:/usr/sbin

.PHONY: build demo test bench

build:
	go build -o bin/streamguard ./cmd/streamguard

demo: build
	@scripts/need redis
	@go run ./cmd/demo bin/streamguard

test:
	@scripts/need redis
	go test -race -count=1 ./...

# For fewer loads or rounds: make bench ARGS='--only "16 deep" --rounds 3'
bench: build
	@scripts/need redis haproxy nutcracker
	@go run ./bench $(ARGS)
