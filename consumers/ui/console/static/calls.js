// Pairs tool calls with their progress and results, by the rule of `schema/calls.py`.

const REMEMBERED = 1000;

/** A frame's parts, with those that adk-rust streamed and left out of the event. */
export function partsOf({ earlier = [], event }) {
  return [...earlier, ...(event.content?.parts ?? [])];
}

/** The members of one kind among a frame's parts, such as its `function_call`s. */
export function membersOf(frame, kind) {
  return partsOf(frame).flatMap((part) => part[kind] ?? []);
}

export class CallTracker {
  /** `{id, call, frame, longRunning, result, resultFrame, closed}`. The last that fits wins. */
  #exchanges = [];

  /** Takes the next event. Gives a map from each of its calls and results to its exchange. */
  add(frame) {
    const slow = frame.event.long_running_tool_ids ?? [];
    const begun = membersOf(frame, "function_call").map((call, index) => ({
      id: `${frame.seq}.${index}`,
      call,
      frame,
      longRunning: slow.includes(call.call_id || call.name),
      closed: false,
    }));
    const exchanges = new Map(begun.map((exchange) => [exchange.call, exchange]));
    if (begun.length) this.#exchanges = [...this.#exchanges.slice(-REMEMBERED), ...begun.reverse()];
    for (const result of membersOf(frame, "function_response")) {
      const exchange = this.#exchangeOf(result);
      if (!exchange) continue;
      if (asksAPerson(frame.event, result.call_id)) exchange.longRunning = true;
      else if (!exchange.closed && !isInterim(result, frame.event, exchange)) this.#close(exchange);
      exchanges.set(result, Object.assign(exchange, { result, resultFrame: frame }));
    }
    return exchanges;
  }

  find(callId, name) {
    const hasId = (call) => call.call_id === callId;
    return (
      this.#open(hasId) ??
      this.#exchanges.findLast(({ call }) => hasId(call)) ??
      this.#open((call) => !call.call_id && call.name === name)
    );
  }

  /** Of the closed calls with one id, the last to close is the one that may report again. */
  #close(exchange) {
    exchange.closed = true;
    this.#exchanges.push(...this.#exchanges.splice(this.#exchanges.indexOf(exchange), 1));
  }

  #exchangeOf({ call_id: callId, name }) {
    if (callId) return this.find(callId, name);
    return (
      this.#open((call) => !call.call_id && call.name === name) ??
      this.#open((call) => call.name === name)
    );
  }

  #open(fits) {
    return this.#exchanges.findLast(({ call, closed }) => !closed && fits(call));
  }
}

function asksAPerson({ actions = {} }, callId) {
  const requests = [actions.requested_tool_confirmations, actions.extra?.requestedAuthConfigs];
  return requests.some((byCall) => Object.hasOwn(byCall ?? {}, callId));
}

function isInterim(result, event, { longRunning, result: before, frame }) {
  const isOwn =
    event.author === frame.event.author && event.invocation_id === frame.event.invocation_id;
  return Boolean(result.extra?.willContinue || (longRunning && !before && event.dialect && isOwn));
}
