// clients_test.go says what this does.
import Redis from "ioredis";

const [mode, port, ...prefixes] = process.argv.slice(2);
const address = { host: "127.0.0.1", port: Number(port) };
const client = mode === "cluster" ? new Redis.Cluster([address]) : new Redis(address);

for (const prefix of prefixes) {
  const batch = client.pipeline();
  for (let n = 1; n <= 300; n++) {
    await client.xadd(prefix + "single", "*", "n", n);
    batch.xadd(prefix + "batch", "*", "n", n);
  }
  for (const [error] of await batch.exec()) {
    if (error) throw error;
  }

  const jobs = prefix + "jobs";
  const [[, [[job]]]] = await client.xreadgroup("GROUP", "g", "c", "BLOCK", 0, "STREAMS", jobs, ">");
  await client.del(jobs).catch((error) => console.log(error instanceof Redis.ReplyError ? error.message : error));
  await client.xack(jobs, "g", job);
}
await client.quit();
