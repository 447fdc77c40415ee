// Run from the top of the repository, with the packages that scripts/install-tools puts in place.

import { createRequire } from "node:module";

const require = createRequire(new URL("../../target/tools/", import.meta.url));
const globals = require("globals");

const MARKUP_SINKS = ["innerHTML", "outerHTML", "insertAdjacentHTML", "setHTMLUnsafe", "srcdoc"];

export default [
  require("@eslint/js").configs.recommended,
  {
    rules: {
      eqeqeq: "error",
      "no-eval": "error",
      "no-implied-eval": "error",
      "no-var": "error",
      "prefer-const": "error",
      "no-restricted-properties": [
        "error",
        ...MARKUP_SINKS.map((property) => ({ property, message: "Build elements with h()." })),
      ],
    },
  },
  { files: ["src/**"], languageOptions: { globals: globals.browser } },
  // A scenario runs in Node, and hands functions to the page.
  { files: ["tests/**"], languageOptions: { globals: { ...globals.node, ...globals.browser } } },
];
