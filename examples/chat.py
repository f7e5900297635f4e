"""Chats with SmolLM2-135M-Instruct. The first start exports and compiles it."""

import sys
from pathlib import Path

import qmill
from export_decoder import export
from transformers import AutoTokenizer

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"

if not Path("chat.qm").exists():
    export(NAME, "chat.onnx")
    caches = {"past_key_values.*": "present.*"}
    qmill.compile("chat.onnx", state=caches, dim={"past": 2048}).save("chat.qm")

tokenizer = AutoTokenizer.from_pretrained(NAME)
session = qmill.load("chat.qm").session(threads=0)
chat = "<|im_start|>system\nYou are a helpful assistant."
print("> ", end="", flush=True)
for line in sys.stdin:
    # The caches hold all that was said, so only what is new is given.
    chat += f"<|im_end|>\n<|im_start|>user\n{line.strip()}<|im_end|>\n"
    *prompt, token = tokenizer.encode(chat + "<|im_start|>assistant\n")
    session.feed(prompt)
    answer: list[int] = []
    shown = ""
    while len(answer) < 256:
        token = session.run([token])["logits"].argmax()
        if token == tokenizer.eos_token_id:
            break
        answer.append(int(token))
        # A token may be only a part of a character.
        text = str(tokenizer.decode(answer)).rstrip("\ufffd")
        print(text[len(shown) :], end="", flush=True)
        shown = text
    chat = ""
    print("\n> ", end="", flush=True)
