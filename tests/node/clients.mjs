// The two real clients behind one set of actions. Each only calls its library, and notes what it saw.
import { randomUUID } from "node:crypto";
import { buildResumeArray, HttpAgent } from "@ag-ui/client";
import {
  DefaultChatTransport,
  getToolName,
  isToolUIPart,
  lastAssistantMessageIsCompleteWithApprovalResponses,
  lastAssistantMessageIsCompleteWithToolCalls,
  validateUIMessages,
} from "ai";
import { Chat } from "./chat.mjs";

class Client {
  frames = [];
  notices = [];
  error = null;
  requests = 0;
  cutAfter = Infinity;

  constructor({ origin, path, token }) {
    Object.assign(this, { origin, path, headers: { Authorization: `Bearer ${token}` } });
  }

  // Goes to the gateway of the moment, and fails as a lost connection does after `cutAfter` frames.
  fetch = async (path, options) => {
    Object.assign(this, { frames: [], notices: [], error: null, requests: this.requests + 1 });
    const response = await fetch(this.origin + path, options);
    return response.status === 200
      ? new Response(ReadableStream.from(this.#frames(response.body)), response)
      : response;
  };

  async *#frames(body) {
    let rest = "";
    for await (const text of body.pipeThrough(new TextDecoderStream())) {
      const blocks = (rest + text).split("\n\n");
      rest = blocks.pop();
      for (const block of blocks) {
        if (block.startsWith("data: {")) this.frames.push(JSON.parse(block.slice(6)));
        yield Buffer.from(`${block}\n\n`);
        if (this.frames.length >= this.cutAfter) {
          await new Promise(setImmediate);
          throw new TypeError("network error");
        }
      }
    }
  }

  configure(settings) {
    Object.assign(this, { cutAfter: Infinity }, settings);
  }

  look() {}

  get view() {
    const { messages, state, frames, notices, error, requests, toolCallsRun } = this;
    return { messages, state, frames, notices, error, requests, toolCallsRun };
  }
}

export class AgUi extends Client {
  constructor(options) {
    super(options);
    const { path, headers, fetch } = this;
    this.agent = new HttpAgent({ url: `${path}/ag-ui`, threadId: options.id, headers, fetch });
    this.agent.subscribe({
      onCustomEvent: ({ event }) => void this.notices.push([event.name, event.value]),
      onRunErrorEvent: ({ event }) => void (this.error = event.message),
    });
  }

  get messages() {
    return this.agent.messages;
  }

  get state() {
    return this.agent.state;
  }

  async resume(parameters) {
    await this.agent.runAgent(parameters).catch((error) => (this.error = error.message));
  }

  async load() {
    await this.resume();
  }

  async say(text, id, image) {
    const source = { type: "data", value: image, mimeType: "image/png" };
    const content = image ? [{ type: "image", source }, { type: "text", text }] : text;
    this.agent.addMessage({ id, role: "user", content });
    await this.resume();
  }

  async edit(text, id) {
    const index = this.messages.findIndex((message) => message.id === id);
    this.agent.setMessages(this.messages.slice(0, index));
    await this.say(text, id);
  }

  async answer(name, output) {
    const calls = this.messages.flatMap((message) => message.toolCalls ?? []);
    const toolCallId = calls.findLast((call) => call.function.name === name).id;
    const content = JSON.stringify(output);
    this.agent.addMessage({ id: randomUUID(), role: "tool", toolCallId, content });
    await this.resume();
  }

  async decide(approved) {
    const open = this.agent.pendingInterrupts;
    const verdicts = open.map(({ id }) => [id, { status: "resolved", payload: { approved } }]);
    await this.resume({ resume: buildResumeArray(open, Object.fromEntries(verdicts)) });
  }
}

export class AiSdk extends Client {
  state = {};
  toolCallsRun = [];

  constructor(options) {
    super(options);
    const { path, headers, fetch } = this;
    this.chat = new Chat({
      id: options.id,
      transport: new DefaultChatTransport({ api: `${path}/ai-sdk`, headers, fetch }),
      sendAutomaticallyWhen: (chat) =>
        lastAssistantMessageIsCompleteWithToolCalls(chat) ||
        lastAssistantMessageIsCompleteWithApprovalResponses(chat),
      onToolCall: ({ toolCall }) => void this.toolCallsRun.push(toolCall.toolName),
      onError: (error) => (this.error = error.message),
      onFinish: () => this.finished?.(),
      onData: ({ type, data }) => {
        if (type === "data-state") this.state = data;
        else if (type !== "data-state-delta") this.notices.push([type.slice(5), data]);
        else {
          Object.assign(this.state, data.changed);
          for (const key of data.removed) delete this.state[key];
        }
      },
    });
  }

  get messages() {
    return this.chat.messages;
  }

  async resume() {
    await this.chat.resumeStream();
  }

  async history() {
    const url = `${this.origin}${this.path}/ai-sdk/messages`;
    const messages = await (await fetch(url, { headers: this.headers })).json();
    if (messages.length) await validateUIMessages({ messages: structuredClone(messages) });
    this.chat.messages = messages;
  }

  async load() {
    await this.history();
    await this.resume();
  }

  async say(text, id, image) {
    const file = { type: "file", mediaType: "image/png", url: `data:image/png;base64,${image}` };
    const parts = [...(image ? [file] : []), { type: "text", text }];
    await this.chat.sendMessage({ id, parts });
  }

  async edit(text, messageId) {
    await this.chat.sendMessage({ text, messageId });
  }

  async regenerate() {
    await this.chat.regenerate();
  }

  async answer(tool, output) {
    const { toolCallId } = this.#calls.findLast((part) => getToolName(part) === tool);
    const respond = () => this.chat.addToolOutput({ tool, toolCallId, output });
    if (this.messages.at(-1).parts.some((part) => part.toolCallId === toolCallId)) {
      await this.#sentAutomatically(respond);
    } else {
      await respond();
      await this.chat.sendMessage();
    }
  }

  async decide(approved) {
    const { id } = this.#calls.find((part) => part.state === "approval-requested").approval;
    await this.#sentAutomatically(() => this.chat.addToolApprovalResponse({ id, approved }));
  }

  get #calls() {
    return this.messages.flatMap((message) => message.parts).filter(isToolUIPart);
  }

  async #sentAutomatically(respond) {
    await Promise.all([new Promise((resolve) => (this.finished = resolve)), respond()]);
  }
}
