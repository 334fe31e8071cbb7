# clients_test.go says what this does.
import sys

import redis

mode, port, *prefixes = sys.argv[1:]
client = (redis.RedisCluster if mode == "cluster" else redis.Redis)(host="127.0.0.1", port=int(port))

for prefix in prefixes:
    batch = client.pipeline()  # a transaction, except in a Cluster
    for n in range(1, 301):
        client.xadd(prefix + "single", {"n": n})
        batch.xadd(prefix + "batch", {"n": n})
    batch.execute()

    jobs = prefix + "jobs"
    [[_, [(job, _)]]] = client.xreadgroup("g", "c", {jobs: ">"}, block=0)
    try:
        client.delete(jobs)
    except redis.ResponseError as refusal:
        print(refusal)
    client.xack(jobs, "g", job)
