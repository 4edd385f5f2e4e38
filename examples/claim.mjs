// Claim, spend, settle: spendcap from JavaScript, with nothing to install. Needs Node 20 or later.
//
//   SPENDCAP_URL=http://127.0.0.1:8000 SPENDCAP_KEY=... node examples/claim.mjs acme

import { setTimeout as sleep } from "node:timers/promises";

const { SPENDCAP_URL, SPENDCAP_KEY } = process.env;
const tenant = process.argv[2];
if (!SPENDCAP_URL || !SPENDCAP_KEY || !tenant) {
  console.error("usage: SPENDCAP_URL=... SPENDCAP_KEY=... node claim.mjs TENANT");
  process.exit(2);
}

const tenantUrl = `${SPENDCAP_URL.replace(/\/$/, "")}/api/v1/tenants/${encodeURIComponent(tenant)}`;

// Every write is safe to repeat: a settle by nature, a claim through its idempotency key.
async function post(path, body, headers = {}) {
  for (let tries = 1; ; tries++) {
    try {
      const response = await fetch(tenantUrl + path, {
        method: "POST",
        headers: {
          Authorization: `Bearer ${SPENDCAP_KEY}`,
          "Content-Type": "application/json",
          ...headers,
        },
        body: JSON.stringify(body),
        signal: AbortSignal.timeout(3000),
      });
      const answer = await response.json();
      if (response.ok) return answer;
      throw Object.assign(new Error(answer.detail), { code: answer.code, status: response.status });
    } catch (error) {
      if (error.status < 500 || tries === 3) throw error;
      await sleep(100 * tries);
    }
  }
}

// Your paid call goes here. Money travels as a string, so that no float rounds it.
async function askTheModel() {
  return { text: "Hello!", usd: "0.19" };
}

try {
  const claim = await post(
    "/claims",
    { amounts: { usd: "0.25" }, labels: { user: "42" } },
    { "Idempotency-Key": crypto.randomUUID() },
  );
  let amounts = {}; // If the call throws, a settle that states nothing books the hold as estimated.
  try {
    const answer = await askTheModel();
    amounts = { usd: answer.usd };
    console.log(answer.text);
  } finally {
    const { settled } = await post(`/claims/${claim.id}/settle`, { amounts });
    console.log(`held $${claim.granted.usd}, spent $${settled.usd}`);
  }
} catch (error) {
  if (error.status !== 402) throw error;
  console.error(`${error.code}: ${error.message}`);
  process.exitCode = 1;
}
