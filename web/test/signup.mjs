// Uses the sign-up page of a running demo that has KEYS users.
import assert from "node:assert/strict";

import { withPage } from "./browser.mjs";

const FREE_NAMES = 1000;
const TAKEN_NAMES = 100;
/** Three times what the highest published rate, 1%, predicts. */
const MAX_LOOKUPS = 30;
/** As in src/cli/demo/service.rs. */
const NAMES = "ada alan anna bob carl dora emil eva ines joan kai lena mia noor omar zoe".split(" ");

const [demoUrl, keys] = process.argv.slice(2);
assert(Number(keys) > 0, "usage: signup.mjs DEMO_URL KEYS");
const username = (/** @type {number} */ number) => NAMES[number % NAMES.length] + Math.floor(number / NAMES.length);

await withPage(async (page, errors) => {
  /**
   * Types each name, and returns those whose verdict is not the expected one.
   * @param {string[]} names @param {string} expected
   */
  const surprises = (names, expected) =>
    page.evaluate(
      async (names, expected) => {
        const input = /** @type {HTMLInputElement} */ (document.getElementById("name"));
        const { dataset } = /** @type {HTMLElement} */ (document.getElementById("verdict"));
        const found = [];
        for (const name of names) {
          input.value = name;
          input.dispatchEvent(new Event("input"));
          while (dataset.state === "checking") await new Promise((resolve) => setTimeout(resolve, 2));
          if (dataset.state !== expected) found.push(`${name}: ${dataset.state}`);
        }
        return found;
      },
      names,
      expected,
    );

  let lookups = 0;
  page.on("request", (request) => (lookups += Number(new URL(request.url()).pathname.startsWith("/users/"))));
  await page.goto(demoUrl);
  await page.waitForSelector('#filter:not([data-state="loading"])');
  assert.equal(await page.$eval("#filter", (note) => note.textContent), "The filter is loaded.");

  const stem = `visitor${Date.now().toString(36)}x`;
  const free = Array.from({ length: FREE_NAMES }, (_, index) => stem + index);
  assert.deepEqual(await surprises(free, "free"), []);
  console.log(`${FREE_NAMES} free names sent ${lookups} lookups`);
  assert(lookups <= MAX_LOOKUPS, `more than ${MAX_LOOKUPS} lookups`);

  const taken = Array.from({ length: TAKEN_NAMES }, (_, index) => username(Math.floor((index * Number(keys)) / TAKEN_NAMES)));
  assert.deepEqual(await surprises([...taken, "ADA0"], "taken"), []);

  assert.deepEqual(await surprises([free[0]], "free"), []);
  await page.click("button");
  await page.waitForSelector('#verdict[data-state="created"]');
  assert.deepEqual(await surprises([free[0]], "taken"), []);

  // Chromium logs every 404, and that is how the service says "free".
  assert.deepEqual(errors.filter((error) => !/status of 404 .*\/users\//.test(error)), []);
});
