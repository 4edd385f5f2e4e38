// Plain and streamed calls in turn, until one is refused. The key and URL are in the environment.
import OpenAI from "openai";

const client = new OpenAI();
const messages = [{ role: "user", content: "Say something of three words, in English." }];
const ask = { model: "gpt-4o", messages, max_tokens: 100 };
const texts = [];
try {
  for (let turn = 0; turn < 50; turn++) {
    const call = turn % 2
      ? client.chat.completions.create({ ...ask, stream: true })
      : client.chat.completions.create(ask);
    const answer = await call;
    let text = answer.choices?.[0].message.content ?? "";
    if (turn % 2) for await (const chunk of answer) text += chunk.choices[0].delta.content;
    texts.push(text);
  }
} catch (error) {
  if (!(error instanceof OpenAI.APIError)) throw error;
  console.log(JSON.stringify({ texts, status: error.status, code: error.code }));
}
