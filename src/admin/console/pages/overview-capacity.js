// Warnings for a full store, and for queues that are near their limits.

import { bytes, count } from "../lib/format.js";
import { badge, bar, card, clientLink, name, notice, table } from "../ui/parts.js";

/** @type {import("../ui/parts.js").Column<Api.LargeQueue>[]} */
const COLUMNS = [
  ["Queue", ({ clientid, group }) => (clientid ? clientLink(clientid) : name(group ?? ""))],
  ["State", ({ full }) => (full ? badge("bad", "Full") : badge("warn", "Large"))],
  ["Messages", ({ messages }) => count(messages), "number"],
  ["Size", (queue) => bytes(queue.bytes), "number"],
  ["Of its limit", ({ percent }) => `${percent}%`, "number"],
  ["", ({ percent }) => bar(Math.min(percent / 100, 1)), "wide"],
];

/** @param {Api.Status} status */
export function capacityNotices({ store, large_queues }) {
  return [
    store?.full &&
      notice(
        "bad",
        "The store is full",
        "Messages that would have to be kept are refused. Drain or delete sessions, free disk space, or raise store.disk_bytes.",
      ),
    large_queues.length > 0 &&
      card(
        "Large queues",
        "a full one has its topics refused until it is read or deleted",
        table(COLUMNS, large_queues),
      ),
  ];
}
