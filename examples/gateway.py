"""The stock SDK, until spendcap refuses it. Set OPENAI_BASE_URL and OPENAI_API_KEY."""

import openai

client = openai.OpenAI()
question = [{"role": "user", "content": "Say hello."}]
try:
    for _ in range(100):
        answer = client.chat.completions.create(model="gpt-4o", messages=question, max_tokens=300)
        print(answer.choices[0].message.content)
except openai.APIStatusError as error:
    print(error.status_code, error.body["message"])
