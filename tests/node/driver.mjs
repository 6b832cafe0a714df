// Lets the Python tests work the clients: POST /NAME/ACTION with its arguments gives what the client shows.
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { AgUi, AiSdk } from "./clients.mjs";

const kinds = { "ag-ui": AgUi, "ai-sdk": AiSdk };
const clients = new Map();

// AG-UI's client mends much of what is wrong with a stream, and says so only here.
const warnings = [];
console.warn = (...words) => warnings.push(words.join(" "));
console.error = () => {};

const server = createServer(async (request, response) => {
  const [, name, action] = request.url.split("/");
  const args = await json(request);
  try {
    if (action in kinds) clients.set(name, new kinds[action](...args));
    else await clients.get(name)[action](...args);
    response.end(JSON.stringify({ ...clients.get(name).view, warnings: warnings.splice(0) }));
  } catch (error) {
    response.writeHead(500).end(error.stack);
  }
});
server.listen(0, "127.0.0.1", () => console.log(server.address().port));
process.stdin.resume().on("end", () => process.exit());
