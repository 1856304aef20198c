import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: [".venv/", "bin/", "**/*.min.js"] },
  js.configs.recommended,
  { files: ["examples/**", "test/interop/**"], languageOptions: { globals: globals.node } },
  { files: ["internal/**"], languageOptions: { globals: globals.browser } },
];
