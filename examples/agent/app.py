"""A support agent: it finds passages, plans, looks things up in parallel, and answers. It knows nothing of the gate."""

import functools
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from openai import OpenAI
from openai.types.chat import ChatCompletionMessageParam

MODEL = "smollm2"
PLANNING_STEPS = 2
PASSAGES_FOUND = 3
PASSAGES_QUOTED = 1

HERE = Path(__file__).parent
PASSAGES = dict(line.split(": ", 1) for line in (HERE / "passages.txt").read_text().splitlines())
QUESTIONS = (HERE / "questions.txt").read_text().splitlines()
client = OpenAI()


def chat(system: str, user: str) -> list[ChatCompletionMessageParam]:
    return [{"role": "system", "content": system}, {"role": "user", "content": user}]


def ask(name: str, system: str, user: str, tokens: int) -> str:
    reply = client.chat.completions.create(
        model=MODEL,
        messages=chat(system, user),
        max_tokens=tokens,
        temperature=0,
        # Optional. The report then uses this name for the call.
        extra_headers={"Latency-Gate-Call": name},
    )
    return reply.choices[0].message.content or ""


def retrieve(question: str) -> list[str]:
    """The titles of the passages, nearest first."""
    asked, *titles = (
        item.embedding for item in client.embeddings.create(model=MODEL, input=[question, *PASSAGES]).data
    )
    nearness = [sum(a * b for a, b in zip(asked, title, strict=True)) for title in titles]
    return [title for _, title in sorted(zip(nearness, PASSAGES, strict=True), reverse=True)]


def plan(question: str, notes: list[str]) -> str:
    return ask("planning", "Say what to find out next.", "\n".join([question, *notes]), 8)


@functools.cache
def look_up(question: str, title: str) -> str:
    return ask("tool", "Say what this passage tells about the question.", f"{PASSAGES[title]}\n{question}", 16)


def answer(question: str, context: list[str]) -> str:
    messages = chat("Answer the customer from these notes.", "\n".join([*context, question]))
    stream = client.chat.completions.create(
        model=MODEL,
        messages=messages,
        max_tokens=16,
        temperature=0,
        stream=True,
        stream_options={"include_usage": True},
    )
    return "".join(chunk.choices[0].delta.content or "" for chunk in stream if chunk.choices)


def serve(question: str) -> str:
    titles = retrieve(question)
    plans: list[str] = []
    facts: list[str] = []
    with ThreadPoolExecutor(PASSAGES_FOUND) as pool:
        for _ in range(PLANNING_STEPS):
            plans.append(plan(question, plans))
            facts = list(pool.map(functools.partial(look_up, question), titles[:PASSAGES_FOUND]))
    return answer(question, [*(PASSAGES[title] for title in titles[:PASSAGES_QUOTED]), *facts])


if __name__ == "__main__":
    # A new question in each pass, so that the server's cache does not know it.
    print(serve(QUESTIONS[int(os.environ.get("LATENCY_GATE_PASS", 0)) % len(QUESTIONS)]))
