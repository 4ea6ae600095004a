import puppeteer from "puppeteer-core";

/**
 * Runs a test in headless Chromium. Its `errors` fill with what the page throws or logs as an error.
 * @param {(page: import("puppeteer-core").Page, errors: string[]) => Promise<void>} test
 */
export async function withPage(test) {
  const browser = await puppeteer.launch({
    executablePath: process.env.CHROMIUM ?? "/usr/bin/chromium",
    // The sandbox does not start as root or in most containers, and the pages are our own.
    args: ["--no-sandbox", "--disable-gpu"],
  });
  try {
    const page = await browser.newPage();
    /** @type {string[]} */
    const errors = [];
    page.on("pageerror", (error) => errors.push(String(error)));
    page.on("console", (message) => {
      if (message.type() === "error") errors.push(`${message.text()} at ${message.location().url}`);
    });
    page.on("dialog", (dialog) => {
      errors.push(`a dialog opened: ${dialog.message()}`);
      dialog.dismiss();
    });
    await test(page, errors);
  } finally {
    await browser.close();
  }
}
