// clients_test.go says what this does.
import { createClient, createCluster, ErrorReply } from "redis";

const [mode, port, ...prefixes] = process.argv.slice(2);
const address = { url: `redis://127.0.0.1:${port}` };
const client = mode === "cluster" ? createCluster({ rootNodes: [address] }) : createClient(address);
await client.connect();

for (const prefix of prefixes) {
  const batch = client.multi();
  for (let n = 1; n <= 300; n++) {
    await client.xAdd(prefix + "single", "*", { n: `${n}` });
    batch.xAdd(prefix + "batch", "*", { n: `${n}` });
  }
  await batch.exec();

  const jobs = prefix + "jobs";
  const [{ messages: [job] }] = await client.xReadGroup("g", "c", { key: jobs, id: ">" }, { BLOCK: 0 });
  await client.del(jobs).catch((error) => console.log(error instanceof ErrorReply ? error.message : error));
  await client.xAck(jobs, "g", job.id);
}
await client.close();
