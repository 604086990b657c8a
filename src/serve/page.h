#pragma once

namespace burnish::serve {

// Text from a user or a model only ever goes into textContent.
inline constexpr char kChatPage[] = R"page(<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Burnish</title><link rel="icon" href="data:,">
<style>
:root { color-scheme: light dark; --page: #faf9f7; --card: #fff; --ink: #1f1d1a; --soft: #6b665e;
  --rule: #e7e3dc; --brand: #c8601a; --bad: #c4322b }
@media (prefers-color-scheme: dark) {
  :root { --page: #161514; --card: #1f1e1c; --ink: #ece9e3; --soft: #a39d93; --rule: #35332f;
    --brand: #f0975a; --bad: #f27b72 } }
* { box-sizing: border-box; margin: 0; font: inherit; color: inherit }
[hidden] { display: none !important }
body { display: flex; flex-direction: column; gap: 12px; height: 100dvh; max-width: 1280px; margin: auto;
  padding: 16px; background: var(--page); color: var(--ink); font: 15px/1.5 system-ui, sans-serif }
header, form { display: flex; flex-wrap: wrap; gap: 8px; align-items: center }
h1 { margin-right: 8px; color: var(--brand); font-weight: 600; letter-spacing: .08em; text-transform: uppercase }
input, select, textarea, button { padding: 6px 10px; border: 1px solid var(--rule); border-radius: 6px;
  background: var(--card) }
button { cursor: pointer }
#system, #message { flex: 1 1 240px; resize: none }
#temperature { width: 9em }
main { display: grid; flex: 1; grid-template-columns: 1fr 1fr; gap: 12px; min-height: 0 }
section { display: flex; flex-direction: column; gap: 8px; min-width: 0; min-height: 0 }
.log { flex: 1; padding: 4px 14px; overflow-y: auto; border: 1px solid var(--rule); border-radius: 8px;
  background: var(--card) }
.log p { margin: 10px 0; white-space: pre-wrap; overflow-wrap: anywhere; unicode-bidi: plaintext }
.log p:empty, #notice:empty { display: none }
.user { padding-left: 10px; border-left: 3px solid var(--brand) }
.reasoning, .facts { color: var(--soft); font-size: 13px }
.error { color: var(--bad) }
@media (max-width: 640px) { main { grid-template: 1fr 1fr / 1fr } }
</style></head>
<body>
<header><h1>Burnish</h1>
<input id="system" aria-label="System message" placeholder="System message (empty: as trained)">
<input id="temperature" aria-label="Temperature" placeholder="Temperature" type="number" min="0" max="2" step="0.1">
<input id="key" aria-label="API key" placeholder="API key" type="password" autocomplete="off" hidden>
<button id="clear" type="button">New chat</button></header>
<p id="notice" class="error" role="alert"></p>
<main>
<section><select aria-label="First model"></select><div class="log" role="log"></div></section>
<section><select aria-label="Second model"></select><div class="log" role="log"></div></section>
</main>
<form><textarea id="message" aria-label="Message" rows="2" autofocus
  placeholder="Enter sends to both models; Shift+Enter starts a line"></textarea>
<button id="send">Send</button></form>
<script>
"use strict";
const field = id => document.getElementById(id);
const sides = [...document.querySelectorAll("section")].map(
  section => ({model: section.querySelector("select"), log: section.querySelector(".log"), messages: []}));
let running = null;

async function call(path, options = {}) {
  const key = field("key").value.trim();
  const response = await fetch(path, {...options, headers: key ? {Authorization: "Bearer " + key} : {}});
  if (response.status === 401) field("key").hidden = false;
  if (!response.ok) throw new Error((await response.json()).error.message);
  return response;
}

async function listModels() {
  try {
    const names = (await (await call("v1/models")).json()).data.map(model => model.id);
    for (const side of sides) side.model.replaceChildren(...names.map(name => new Option(name, name)));
    sides[0].model.selectedIndex = names.length - 1;  // the base is listed last
    field("notice").textContent = "";
  } catch (error) {
    field("notice").textContent = field("key").hidden ? error.message : "Enter the server's API key.";
  }
}

function addLine(side, kind, text = "") {
  const line = side.log.appendChild(document.createElement("p"));
  line.className = kind;
  line.textContent = text;
  return line;
}

async function* eventsOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", piece; !(piece = await reader.read()).done;) {
    const events = (rest + piece.value).split("\n\n");
    rest = events.pop();
    for (const event of events) if (event !== "data: [DONE]") yield JSON.parse(event.slice("data: ".length));
  }
}

async function answer(side, text, seed, signal) {
  addLine(side, "user", text);
  const [reasoning, content, facts] = ["reasoning", "answer", "facts"].map(kind => addLine(side, kind));
  const system = field("system").value, temperature = field("temperature").value;
  const question = {role: "user", content: text};
  const body = {
    model: side.model.value, seed, stream: true, temperature: temperature === "" ? null : Number(temperature),
    messages: [...(system ? [{role: "system", content: system}] : []), ...side.messages, question]};
  try {
    const response = await call("v1/chat/completions", {method: "POST", body: JSON.stringify(body), signal});
    for await (const event of eventsOf(response)) {
      if (event.error) throw new Error(event.error.message);
      const {delta, finish_reason, probabilities} = event.choices[0];
      reasoning.textContent += delta.reasoning_content ?? "";
      content.textContent += delta.content ?? "";
      for (const made of delta.tool_calls ?? [])
        content.textContent += `${made.function.name}(${made.function.arguments})\n`;
      if (probabilities) facts.textContent = `Probability ${(100 * probabilities[content.textContent]).toFixed(1)}%`;
      if (finish_reason === "length") facts.textContent = "Cut at the limit of tokens";
      side.log.scrollTop = side.log.scrollHeight;
    }
  } catch (error) {
    if (!signal.aborted) return void addLine(side, "error", error.message);
  }
  if (content.isConnected) side.messages.push(question, {role: "assistant", content: content.textContent});
}

document.querySelector("form").onsubmit = async event => {
  event.preventDefault();
  if (running) return running.abort();
  const text = field("message").value;
  if (!text.trim()) return;
  field("message").value = "";
  field("send").textContent = "Stop";
  running = new AbortController();
  const seed = Math.floor(Math.random() * 2 ** 31);  // the same for both, so that only the models differ
  await Promise.all(sides.map(side => answer(side, text, seed, running.signal)));
  running = null;
  field("send").textContent = "Send";
};
field("message").onkeydown = event => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  if (!running) document.querySelector("form").requestSubmit();
};
field("clear").onclick = () => {
  running?.abort();
  for (const side of sides) {
    side.messages = [];
    side.log.replaceChildren();
  }
};
field("key").onchange = listModels;
listModels();
</script></body></html>
)page";

}  // namespace burnish::serve
