// Shows the review form, and passes on what the reviewer does. view/review_form.py decides the rest.

const UNREACHED = "evallib has not answered, so your last change is not saved. If it has stopped, start it again.";
const PATIENCE = 4000, RETRY = 2000;  // in milliseconds

function start(root, send) {
  const find = (selector) => root.querySelector(selector);
  const all = (selector) => [...root.querySelectorAll(selector)];
  const [comment, status, pane] = ["textarea", "[role=status]", ".pane"].map(find);
  let output = "", tab = "output", row = 0, panes = 0, retry;
  // The comment as it was last saved, and each version that this tab may have stored since.
  let savedComment = "", seen = [];
  let queue = Promise.resolve();

  // One thing is done at a time, so that a quick key never lands on the output before.
  function inTurn(act) {
    queue = queue.then(act).catch((fault) => say(fault.message, true));
  }

  function say(text, isFault = false) {
    status.textContent = text;
    status.classList.toggle("fault", isFault);
  }

  async function ask(action, values) {
    const late = action !== "pane" && setTimeout(say, PATIENCE, UNREACHED, true);
    const reply = await send({ action, form: root.dataset.form, output, ...values })
      .catch(() => ({ error: UNREACHED }));
    clearTimeout(late);
    if (reply.error) throw new Error(reply.error);
    return reply;
  }

  function saySaved({ warning }) {
    say(warning ? `Saved. ${warning}` : "Saved.", Boolean(warning));
  }

  function fill(reply, ...names) {
    const hadFocus = root.contains(document.activeElement);
    for (const name of names) find(`[data-part=${name}]`).innerHTML = reply[name];
    if (hadFocus && !root.contains(document.activeElement)) root.focus({ preventScroll: true });
  }

  function reveal(element, within) {  // scrollIntoView would move a notebook too
    const [inner, outer] = [element, within].map((one) => one.getBoundingClientRect());
    within.scrollTop += Math.min(inner.top - outer.top, Math.max(0, inner.bottom - outer.bottom));
  }

  function pointAt(number) {
    const rows = all(".row");
    row = Math.max(0, Math.min(number, rows.length - 1));
    rows.forEach((one, at) => one.classList.toggle("current", at === row));
    reveal(rows[row], find(".questions"));
  }

  async function showTab(name) {
    tab = find(`[data-tab=${name}]`) ? name : "output";
    for (const one of all("[data-tab]")) one.ariaPressed = one.dataset.tab === tab;
    const mine = ++panes;
    pane.textContent = "Loading… A document takes a few seconds the first time.";
    const reply = await ask("pane", { value: tab }).catch((fault) => ({ error: fault.message }));
    if (mine !== panes) return;
    if (reply.error) pane.textContent = reply.error;
    else pane.innerHTML = reply.pane;
    pane.scrollTop = 0;
  }

  async function saveComment() {
    const value = comment.value;
    if (value === savedComment && seen.length < 2) return;
    if (!seen.includes(value)) seen.push(value);
    const reply = await ask("comment", { value, seen }).catch((fault) => {
      clearTimeout(retry);
      retry = setTimeout(inTurn, RETRY, saveComment);
      throw fault;
    });
    savedComment = reply.comment;
    seen = [reply.comment];
    if (reply.comment === value) return saySaved(reply);
    comment.value = `${reply.comment}\n${comment.value}`;
    await saveComment();
    say("This comment was changed elsewhere, so both versions are kept.", true);
  }

  async function open(wanted) {
    root.ariaBusy = comment.readOnly = true;
    try {
      await saveComment();
      const reply = await ask("open", { output: wanted });
      output = reply.output;
      fill(reply, "top", "task", "tabs", "questions", "moves");
      comment.value = reply.comment;
      savedComment = comment.value;
      seen = [reply.comment];
      reveal(find(".outputs [aria-pressed=true]"), find(".outputs"));
      find(".questions").scrollTop = 0;
      pointAt(0);
      say("");
      showTab(tab);
    } finally {
      root.ariaBusy = comment.readOnly = false;
    }
  }

  async function change(action, values) {
    await saveComment();
    const reply = await ask(action, values);
    fill(reply, "top", "questions", "moves");
    pointAt(row);
    saySaved(reply);
    if (action === "finish") showTab(tab);
  }

  async function end() {
    await saveComment();
    await ask("end");
    root.textContent = "The review has ended, and evallib is updating the report. You can close this tab.";
  }

  function answer(value) {
    return change("answer", { ...find(".row.current").dataset, value });
  }

  function press({ dataset }) {
    if (dataset.tab) return void showTab(dataset.tab);
    if (dataset.action === "open") return open(dataset.output);
    if (dataset.action === "end") return end();
    return change(dataset.action, { field: dataset.field });
  }

  async function onKey(key, isShifted) {
    const option = find(`.row.current [data-keys="${CSS.escape(key)}"]`);
    const button = find(`[data-action][data-keys~="${CSS.escape(key)}"]`);
    if (option) await answer(option.dataset.value).then(() => pointAt(row + 1));
    else if (button) await press(button);
    else if (key === "0") await answer("");
    else if (key === "arrowdown" || key === "arrowup") pointAt(row + (key === "arrowup" ? -1 : 1));
    else if (key === "c") comment.focus();
    else if (key === "v") showTab(find(`[data-tab=${tab}] + *`)?.dataset.tab ?? "output");
    else if (key === " ") pane.scrollBy(0, (isShifted ? -0.8 : 0.8) * pane.clientHeight);
  }

  // Keys that were typed ahead of a C belong to the comment, once it has the focus.
  function onCommentKey(key) {
    if (key === "Escape") return root.focus({ preventScroll: true });
    const text = { Enter: "\n" }[key] ?? key;
    if (key === "Backspace") comment.value = comment.value.slice(0, -1);
    else if ([...text].length === 1) comment.value += text;
    inTurn(saveComment);
  }

  let keysAhead = 0;
  root.addEventListener("keydown", (event) => {
    const { key, target, shiftKey } = event;
    if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
    event.stopPropagation();  // JupyterLab has its own use for single keys
    if (key === "Escape" && target.matches("select")) return root.focus({ preventScroll: true });
    if (target === comment && !keysAhead) return key === "Escape" && onCommentKey(key);
    const isNative = ["Enter", " "].includes(key) && target.matches("button, a, summary");
    const isOurs = /^(.|Arrow\w+|Enter|Backspace|Escape)$/u.test(key);
    if (isNative || !isOurs || target.matches("select") || find(":popover-open")) return;
    event.preventDefault();
    keysAhead++;
    inTurn(() => {
      keysAhead--;
      const isTyping = document.activeElement === comment;
      return isTyping ? onCommentKey(key) : onKey(key.toLowerCase(), shiftKey);
    });
  });

  root.addEventListener("click", (event) => {
    const { target } = event;
    const question = target.closest(".row"), button = target.closest("button");
    if (button && event.detail) root.focus({ preventScroll: true });  // so that Enter stays Next
    if (question) {
      const number = all(".row").indexOf(question);
      const value = button?.ariaPressed === "true" ? "" : button?.dataset.value;
      inTurn(() => (pointAt(number), button && answer(value)));
    } else if (button?.matches("[data-action], [data-tab]")) {
      if (button.dataset.action === "open") root.ariaBusy = comment.readOnly = true;
      inTurn(() => press(button));
    }
  });
  root.addEventListener("change", ({ target }) => {
    if (target.matches("select")) inTurn(() => open(target.value));
  });
  comment.addEventListener("input", () => inTurn(saveComment));

  // The last keystrokes may still be on their way when the page is closed.
  addEventListener("beforeunload", (event) => {
    if (!root.isConnected || comment.value === savedComment) return;
    if (status.matches(".fault")) event.preventDefault();
    ask("comment", { value: comment.value, seen });
  });
  inTurn(() => open(""));
}

// On the page of `evallib review`.
async function overHttp(request) {
  const body = JSON.stringify(request);
  const response = await fetch("review", {
    method: request.action === "end" ? "DELETE" : "POST",
    headers: { "X-XSRFToken": document.querySelector("meta[name=xsrf]").content },
    body,
    keepalive: body.length < 10_000,  // it then outlives the page, but may not be large
  });
  return response.ok ? response.json() : { error: UNREACHED };
}

if (document.body.matches(".ev-review-page")) {
  history.replaceState(null, "", location.pathname);  // without the token
  start(document.querySelector(".ev-review"), overHttp);
  document.querySelector(".ev-review").focus();
}

// In a notebook, as anywidget calls it.
function render({ model, el }) {
  const replies = new Map();
  model.on("msg:custom", (reply, buffers) => replies.get(reply.id)?.({ ...reply, buffers }));
  const send = (request) => new Promise((resolve) => {
    const id = Math.random();
    replies.set(id, (reply) => (replies.delete(id), resolve(reply)));
    model.send({ ...request, id });
  });
  el.innerHTML = model.get("html");
  el.addEventListener("click", async (event) => {
    const link = event.target.closest("a[href^='file/']");
    if (!link) return;
    event.preventDefault();
    const { buffers } = await send({ file: link.getAttribute("href") });
    const href = URL.createObjectURL(new Blob(buffers, { type: "application/octet-stream" }));
    Object.assign(document.createElement("a"), { href, download: link.download }).click();
  });
  start(el.querySelector(".ev-review"), send);
}

export default { render };
