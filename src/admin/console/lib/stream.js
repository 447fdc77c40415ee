// Server-sent events over fetch, since EventSource cannot send the token.

import { ApiError, request } from "./api.js";

/**
 * Yields each event until the broker ends the stream.
 * @param {string} path @param {Api.Query} query @param {AbortSignal} signal
 * @returns {AsyncGenerator<{name: string, data: unknown}>}
 */
export async function* events(path, query, signal) {
  const { body } = await request("GET", path, { query, signal });
  if (!body) return;
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  let name = "";
  for (;;) {
    const { done, value } = await reader.read().catch(() => {
      throw new ApiError(0, "The connection to the broker was lost.");
    });
    if (done) return;
    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop() ?? "";
    for (const line of lines) {
      if (line.startsWith("event:")) name = line.slice(6).trim();
      if (line.startsWith("data:")) yield { name, data: JSON.parse(line.slice(5)) };
    }
  }
}
