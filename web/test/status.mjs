// Uses the status page of a running demo, which has the route "user" and the set "users".
import assert from "node:assert/strict";
import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

import { withPage } from "./browser.mjs";

const MARKUP = "<img src=x onerror=alert(1)>";
/** Long enough for the charts in a screenshot to reach their left edge. */
const SCREENSHOT_DELAY_MS = 10_000;

const [adminUrl, proxyUrl, token, screenshotDir] = process.argv.slice(2);
assert(token, "usage: status.mjs ADMIN_URL PROXY_URL TOKEN [SCREENSHOT_DIR]");

async function readStatus() {
  const response = await fetch(new URL("/status", adminUrl), { headers: { Authorization: `Bearer ${token}` } });
  return response.json();
}

async function userRoute() {
  return (await readStatus()).routes.find((/** @type {{name: string}} */ route) => route.name === "user");
}

async function miss() {
  const response = await fetch(new URL("/users/nobody", proxyUrl));
  await response.arrayBuffer();
  assert.equal(response.status, 404);
}

await withPage(async (page, errors) => {
  /** @param {string} selector @param {string} text */
  const waitForText = (selector, text) =>
    page
      .waitForFunction((selector, text) => document.querySelector(selector)?.textContent?.includes(text), { polling: 100 }, selector, text)
      .catch(async () => assert.fail(`${selector} lacks ${text}: ${await page.$eval("body", (body) => body.innerText)}\n${errors}`));
  /** @param {string} target */
  const explain = async (target) => {
    await page.locator("#target").fill(target);
    await page.click("#explain button");
    await waitForText("#explanation", target);
  };

  await page.setViewport({ width: 1240, height: 900 });
  await page.goto(adminUrl);
  await page.locator("#token").fill(token);
  for (let round = 0; round < 20; round++) await miss();
  await waitForText("#sets", "users");
  for (const section of ["#spared", "#resize", "#missed"]) {
    await page.waitForFunction(
      (section) => [...document.querySelectorAll(`${section} polyline`)].some((line) => line instanceof SVGPolylineElement && line.getTotalLength() > 0),
      { polling: 100 },
      section,
    );
  }

  assert.doesNotMatch(await page.evaluate(() => document.body.innerText), /NaN|undefined/);

  await explain("/users/nobody4242");
  await waitForText("#explanation .badge", "");
  if (screenshotDir) {
    mkdirSync(screenshotDir, { recursive: true });
    await sleep(SCREENSHOT_DELAY_MS);
    for (const value of ["light", "dark"]) {
      await page.emulateMediaFeatures([{ name: "prefers-color-scheme", value }]);
      await page.screenshot({ path: join(screenshotDir, `status-${value}.png`), fullPage: true });
    }
  }

  await page.locator('[data-post="routes/user/pause"]').click();
  await waitForText("#routes", "paused");
  await miss();
  assert((await userRoute()).requests.paused > 0, "a paused route forwards");
  await page.locator('[data-post="routes/user/resume"]').click();
  await page.waitForSelector('[data-post="routes/user/pause"]');
  assert.notEqual((await userRoute()).state, "paused");

  await explain(`/users/${MARKUP}`);
  assert.equal(await page.$("img"), null);

  const status = await readStatus();
  status.most_missed = { keys: [{ name: MARKUP, count: 2 }], clients: [{ name: MARKUP, count: 1 }] };
  await page.setRequestInterception(true);
  page.on("request", (request) =>
    new URL(request.url()).pathname === "/status"
      ? request.respond({ contentType: "application/json", body: JSON.stringify(status) })
      : request.continue(),
  );
  await waitForText("#missed", MARKUP);
  assert.equal(await page.$("img"), null);

  // A target with markup may be refused as no URL, and Chromium logs every refusal.
  assert.deepEqual(errors.filter((error) => !/status of 4\d\d .*\/explain\?.*onerror/.test(error)), []);
  console.log("the status page works");
});
