// Drives a server with MarkLogic's Node client, and prints what it saw.
const marklogic = require("marklogic");

const [port, user, password] = process.argv.slice(2);
const db = marklogic.createDatabaseClient({ host: "127.0.0.1", port: Number(port), user, password });
const { documents, resources } = db;
const q = marklogic.queryBuilder;
const find = async (...where) => (await documents.query(q.where(...where)).result()).map((d) => d.uri).sort();

async function tour() {
  const seen = {};
  await documents.write({ uri: "/js/one.json", content: { kind: "lamp", size: 4 } }).result();
  seen.connected = (await db.checkConnection().result()).connected;
  seen.single = (await documents.read("/js/one.json").result()).map((d) => d.content);
  await documents
    .write([
      { collections: ["js"] },
      { uri: "/js/a.json", content: { kind: "red lamp", size: 7 } },
      { uri: "/js/b.xml", contentType: "application/xml", content: "<a>b</a>" },
    ])
    .result();
  const both = await documents.read({ uris: ["/js/a.json", "/js/b.xml"], categories: ["content", "metadata"] }).result();
  seen.bulk = both.map((d) => [d.uri, d.collections, d.content]);
  seen.absent = await documents.read("/js/absent.json").result();
  seen.probed = await Promise.all(["/js/a.json", "/js/no.json"].map(async (u) => (await documents.probe(u).result()).exists));
  const named = await documents.write({ extension: "json", directory: "/js/", content: { n: 0 } }).result();
  seen.named = (await documents.probe(named.documents[0].uri).result()).exists;
  await documents.write({ categories: ["collections"], documents: [{ uri: "/js/one.json", collections: ["moved"] }] }).result();
  seen.relabelled = (await documents.read({ uris: "/js/one.json", categories: ["collections"] }).result())[0].collections;
  seen.byCollection = await find(q.collection("js"));
  seen.byDirectory = (await find(q.directory("/js/"))).length;
  seen.byValue = await find(q.value("kind", "lamp"));
  seen.byNumber = await find(q.value("size", 7));
  seen.byWord = await find(q.word("kind", "lamp"));
  seen.byText = await find(q.parsedFrom("lamp -red"));
  await documents.write({ documents: [{ uri: "/js/in.json", content: { n: 1 } }], transform: ["mlRunIngest", { "job-id": "js" }] }).result();
  seen.ingested = (await documents.read("/js/in.json").result())[0].content.envelope.instance;
  seen.version = String(await resources.get({ name: "mlHubversion" }).result());
  const probe = { contentType: "application/json", content: { document: { email: "cy@example.org" } } };
  const matched = await resources.post({ name: "mlSmMatch", params: { flowName: "master" }, documents: [probe] }).result();
  seen.matches = matched.results.result.map((r) => r.uri);
  await documents.remove("/js/one.json").result();
  await documents.removeAll({ directory: "/js/" }).result();
  seen.left = await find(q.directory("/js/"));
  return seen;
}

tour().then(
  (seen) => (console.log(JSON.stringify(seen)), db.release()),
  (error) => (console.error(error), process.exit(1)),
);
